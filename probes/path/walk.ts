// Takes a request from namespace to namespace until something listens, and its reply back again.
import { withPort } from '../address.ts';
import { messageOf } from '../errors.ts';
import { isPolicyDecider } from '../flows/network-policy.ts';
import { ipvsUse, serviceProxy } from '../node/services/proxy.ts';
import { serviceRules } from '../node/services/rules.ts';
import type { Packet } from '../packet/packet.ts';
import { BY_SENDER } from '../packet/statement.ts';
import type { Branch } from '../packet/trace/branch.ts';
import { trace, traceReply } from '../packet/trace/trace.ts';
import { isUntranslated, leave, skipAhead, untranslated } from './leave.ts';
import { listenerFault, SIDECAR_PORTS } from './listener.ts';
import { tooLarge } from './mtu.ts';
import { linkHolding } from './network.ts';
import { linkNamed } from './space.ts';
import {
  carried,
  type Fault,
  type Passage,
  type Place,
  placeName,
  type Stop,
  through,
  unseeing,
  type Way,
} from './way.ts';

/** More than this is a loop. */
const MAX_HOPS = 24;
/** Each endpoint of a Service costs a reading of its pod. */
const MAX_BRANCHES = 24;
/** What a server that cannot be seen is taken to accept. */
const USUAL_MTU = 1500;

/** How one way ends. With no fault, it is `clear` unless it could not be followed to its end. */
export interface Ending {
  way: Way;
  fault?: Fault;
  at?: Place;
  clear?: boolean;
}

const reversed = ({ src, dst, protocol, sport, dport }: Packet): Packet => ({
  src: dst,
  dst: src,
  protocol,
  sport: dport,
  dport: sport,
});
const tupleText = ({ src, sport = 0, dst, dport = 0 }: Packet): string =>
  `${withPort(src, sport)} → ${withPort(dst, dport)}`;
const answers = (reply: Packet, request: Packet): boolean => tupleText(reply) === tupleText(reversed(request));

async function each<T>(items: T[], follow: (item: T) => Promise<Ending[]>): Promise<Ending[]> {
  return (await Promise.all(items.map(follow))).flat();
}

function strayReply(way: Way, at: Place, reply: Packet): Ending {
  const asked = way.requests[0]?.branch.sent;
  const fault: Fault = {
    ...{ kind: 'route', check: 'route.blocked-flow', subject: `replies from ${reply.src}` },
    summary: 'The reply does not pass the NAT that the request did, so the caller discards it',
    evidence: [
      { source: placeName(at), text: `the reply is ${tupleText(reply)}, for ${asked ? tupleText(asked) : ''}` },
    ],
    remedy: {
      text: 'Have the reply go back by the node that translated the request: masquerade the request there, or correct the route.',
    },
  };
  return { way, fault, at };
}

/** The reply has reached a socket, or has gone to a caller that is not at hand. */
function finish(way: Way, stop: Stop, { packet, fate }: Branch): Ending {
  const [first, last] = [way.requests[0], way.requests.at(-1)];
  if (!first || !last) return { way };
  const isSeen = first.branch.sent.in === undefined;
  if (isSeen && fate !== 'delivered')
    return { way: unseeing(way, `the reply's way from ${placeName(stop)}`), clear: true };
  if (!answers(packet, first.branch.sent) || (isSeen && stop.space !== first.stop.space))
    return way.blind ? { way, clear: true } : strayReply(way, stop, packet);
  if (packet.protocol !== 'tcp') return { way, clear: true };
  const ends = [
    first.branch.route?.mtu ??
      linkNamed(first.stop.space, isSeen ? first.branch.packet.out : first.branch.sent.in)?.mtu,
    way.blind ? USUAL_MTU : linkNamed(last.stop.space, last.branch.sent.in)?.mtu,
  ];
  const lost = tooLarge(
    way,
    ends.map((mtu) => mtu ?? Infinity),
  );
  // With a part of the way unseen, only the caller's own link is sure to meet its full-size packets.
  const isOwnLink =
    first.stop.pod !== undefined && lost?.direction === 'request' && lost.link === first.stop.pod.vethName;
  if (!lost || (way.blind && !(isOwnLink && lost.fault))) return { way, clear: true };
  if (lost.fault) return { way: { ...way, direction: lost.direction }, fault: lost.fault, at: lost.at };
  const narrow = `${lost.link} of ${placeName(lost.at)} takes packets of ${lost.mtu} bytes at most`;
  return { way: unseeing(way, `whether the ICMP error arrives that tells the sender that ${narrow}`), clear: true };
}

/** On a node, a program that has no socket on the port may still take the packet. */
async function unseenTaker({ node, pod }: Stop, { packet }: Branch): Promise<string | undefined> {
  if (pod) return undefined;
  const proxy = await node.facts.ifKnown(serviceProxy);
  const other =
    proxy?.kind === 'replacement' ? proxy.name : (await node.facts.ifKnown(ipvsUse)) === 'opaque' ? 'IPVS' : undefined;
  const mayBeService = !linkHolding(node, packet.dst) || (packet.dport ?? 0) >= 30000 || proxy?.kind === 'replacement';
  return other !== undefined && mayBeService ? `what ${other} on node ${node.name} does with it` : undefined;
}

/** IPVS still names its real servers, so their pods can be looked at. */
async function pastProxy(way: Way, stop: Stop, branch: Branch, what: string): Promise<Ending[]> {
  const { packet } = branch;
  const ports = await (await stop.node.facts.ifKnown(serviceRules))?.at(packet.dst);
  const served = ports?.find(({ port, protocol }) => port === packet.dport && protocol === packet.protocol);
  const endpoints = (await served?.endpoints()) ?? [];
  if (endpoints.length === 0 || endpoints.length > MAX_BRANCHES) return [{ way: unseeing(way, what), clear: true }];
  return each(endpoints, async ({ address: dst, port: dport }) => {
    const translated = { ...branch, packet: { ...packet, dst, dport } };
    const next = { ...way, requests: way.requests.with(-1, { stop, branch: translated }) };
    return followPassage(await skipAhead(next, what, translated), stop, translated);
  });
}

async function deliver(way: Way, stop: Stop, branch: Branch): Promise<Ending[]> {
  const { sent, packet } = branch;
  let fault = await listenerFault(stop, branch);
  const taker = fault || !linkHolding(stop.node, packet.dst) ? await unseenTaker(stop, branch) : undefined;
  if (taker !== undefined) return pastProxy(way, stop, branch, taker);
  if (fault && isUntranslated(way, packet)) return [{ way, fault: untranslated(stop.node, packet.dst), at: stop }];
  const isProxied = stop.pod !== undefined && sent.dport !== packet.dport && SIDECAR_PORTS.includes(packet.dport ?? 0);
  // The sidecar calls the program on the port that was asked for.
  if (isProxied && sent.in !== undefined) fault ??= await listenerFault(stop, { sent, packet: sent, steps: [] });
  if (fault) return [{ way, fault, at: stop }];
  const next = isProxied ? unseeing(way, `what the sidecar of ${placeName(stop)} does with it`) : way;
  return way.oneWay ? [{ way: next, clear: true }] : enter({ ...next, direction: 'reply' }, stop, reversed(packet));
}

/** A mesh redirects the app's packets to its sidecar, and lets the sidecar's out. It tells them apart by their user. */
async function viaSidecar(way: Way, stop: Stop, branches: Branch[]): Promise<Ending[] | undefined> {
  const certain = branches.map((it) => ({ ...it, doubts: it.doubts.filter(({ why }) => why !== BY_SENDER) }));
  const redirected = certain.find(({ fate, rewrites }) => fate === 'delivered' && rewrites.length > 0);
  const own = certain.filter(({ fate }) => fate !== 'delivered');
  if (!redirected || own.length === 0 || !branches.some(({ doubts }) => doubts.some(({ why }) => why === BY_SENDER)))
    return undefined;
  const fault = await listenerFault(stop, redirected);
  if (fault) return [{ way: through(way, stop, redirected), fault, at: stop }];
  const next = unseeing(way, `what the sidecar of ${placeName(stop)} does with it`);
  return each(own, (branch) => followBranch(next, stop, branch));
}

async function followPassage(passage: Passage, stop: Stop, branch: Branch): Promise<Ending[]> {
  const { way } = passage;
  if ('fault' in passage) return [passage];
  if ('into' in passage) return enter(way, passage.into, passage.packet);
  if (passage.beyond === 'lost') return [{ way }];
  if (way.oneWay) return [{ way, clear: true }];
  if (way.direction === 'reply') return [finish(way, stop, branch)];
  // Whatever is out there is taken to answer by the same link, so that the reply's way through this node is seen.
  const { out, outPort } = branch.packet;
  const inPort = outPort ?? stop.space.model.portOf?.(branch.packet.dst);
  const arrival = { in: out, inPort: linkNamed(stop.space, out)?.bridge && inPort };
  return enter({ ...way, direction: 'reply' }, stop, { ...reversed(branch.packet), ...arrival });
}

async function followBranch(before: Way, stop: Stop, branch: Branch): Promise<Ending[]> {
  let way = through(before, stop, branch);
  if (way.direction === 'request') way = { ...way, requests: [...way.requests, { stop, branch }] };
  if (branch.steps.some(({ rule }) => rule?.target?.endsWith('QUEUE') && isPolicyDecider({ kind: 'rule', rule })))
    way = unseeing(way, `what the NetworkPolicy engine of node ${stop.node.name} decides in its queue`);
  try {
    if (branch.fate !== 'delivered')
      return await each(await leave(way, stop, branch), (it) => followPassage(it, stop, branch));
    return way.direction === 'request' ? await deliver(way, stop, branch) : [finish(way, stop, branch)];
  } catch (error) {
    return [{ way: unseeing(way, `the way on from ${placeName(stop)}: ${messageOf(error)}`) }];
  }
}

/** A reply that no request of this namespace explains has no entry in its conntrack. */
async function branchesOf({ direction, requests }: Way, { space }: Stop, packet: Packet): Promise<Branch[]> {
  if (direction === 'request') return (await trace(space.model, packet)).branches;
  const request = requests.findLast(
    ({ stop, branch }) => stop.space === space && answers(packet, branch.packet),
  )?.branch;
  const { connection, virtual, packet: asked = reversed(carried(packet)) } = request ?? {};
  const { in: link, inPort, direct, mark } = packet;
  const fate = link === undefined ? 'delivered' : 'left';
  return (
    await traceReply(space.model, { connection, virtual, packet: asked, fate }, { in: link, inPort, direct, mark })
  ).branches;
}

/** Follows a packet that is sent in a namespace or arrives there, by every way that it can go. It never rejects. */
export async function enter(way: Way, stop: Stop, packet: Packet): Promise<Ending[]> {
  if (way.hops.length > MAX_HOPS) return [{ way: unseeing(way, `the rest of a way that seems to be a loop`) }];
  try {
    const branches = await branchesOf(way, stop, packet);
    const meshed = stop.pod && way.hops.length === 0 ? await viaSidecar(way, stop, branches) : undefined;
    if (meshed) return meshed;
    const failingFirst = branches.toSorted((a, b) => Number(a.verdict === 'accept') - Number(b.verdict === 'accept'));
    const left = branches.length - MAX_BRANCHES;
    const next = left > 0 ? unseeing(way, `${left} more ways that the packet can go on ${placeName(stop)}`) : way;
    return await each(failingFirst.slice(0, MAX_BRANCHES), (branch) => followBranch(next, stop, branch));
  } catch (error) {
    return [{ way: unseeing(way, `${placeName(stop)}: ${messageOf(error)}`) }];
  }
}
