import { familyOf, fromNumber, toNumber } from '../../address.ts';
import { RulesChanged } from '../limits.ts';
import type { Model } from '../model.ts';
import type { Packet } from '../packet.ts';
import { assumedNetwork, liveNetwork } from '../route/network.ts';
import { routerOf } from '../route/router.ts';
import { entryOf } from '../rule.ts';
import { hasPorts, isTracked, packetOf, type PacketState, protocolNumber, type Tuple } from '../state.ts';
import type { Branch, Connection, Doubt, Trace } from './branch.ts';
import { Journey } from './journey.ts';
import { type EndedBranch, stepsOf } from './open-branch.ts';
import { RoutedJourney } from './routed-journey.ts';
import { Walk } from './walk.ts';

export const EPHEMERAL_PORT = 49152;
const REREADS = 2;

/** What connect() gives when the reject's ICMP error or reset comes back. */
const errnoByReject: Record<string, string> = {
  'tcp-reset': 'ECONNREFUSED',
  'icmp-port-unreachable': 'ECONNREFUSED',
  'icmp-host-unreachable': 'EHOSTUNREACH',
  'icmp-host-prohibited': 'EHOSTUNREACH',
  'icmp-admin-prohibited': 'EHOSTUNREACH',
  'icmp-net-unreachable': 'ENETUNREACH',
  'icmp-net-prohibited': 'ENETUNREACH',
  'icmp-proto-unreachable': 'ENOPROTOOPT',
  'icmp6-port-unreachable': 'ECONNREFUSED',
  'icmp6-addr-unreachable': 'EHOSTUNREACH',
  'icmp6-no-route': 'ENETUNREACH',
  'icmp6-adm-prohibited': 'EACCES',
  'icmp6-policy-fail': 'EACCES',
  'icmp6-reject-route': 'EACCES',
};

function errnoOf({ verdict, errno, rejectWith = '', branch: { packet } }: EndedBranch): string | undefined {
  if (verdict === 'accept' || verdict === 'unknown' || rejectWith === 'unknown') return undefined;
  // The error for a refused reply goes to the replier, and whoever asked just waits.
  if (packet.reply) return 'ETIMEDOUT';
  // TCP sends its SYN again where other protocols are told of a drop on their way out.
  const told = packet.in === undefined && packet.protocol !== 6;
  return errno ?? (told ? 'EPERM' : (entryOf(errnoByReject, rejectWith) ?? 'ETIMEDOUT'));
}

function branchOf(ended: EndedBranch, sent: Packet): Branch {
  const { branch, verdict, decidedBy, stack, base, fate } = ended;
  const { packet, route, routingRule, assumptions } = branch;
  const { rewrites, ctMark: mark, virtual } = packet;
  return {
    ...{ verdict, decidedBy, stack, base, fate, route, routingRule, sent, rewrites },
    mark: packet.mark === undefined ? undefined : Number(packet.mark),
    ...(virtual && { virtual: { address: fromNumber(virtual.dst, packet.family), port: virtual.dport } }),
    errno: errnoOf(ended),
    packet: packetOf(packet),
    doubts: assumptions.map(({ at, why }) => ({ at, why })),
    steps: stepsOf(branch),
    connection: isTracked(packet) ? { original: sent, mark } : undefined,
  };
}

/** The doubt that changes the verdict, if one does. */
function decisiveDoubt({ endings, doubts }: Walk): Doubt | undefined {
  const lost = endings.find(({ verdict }) => verdict === 'unknown');
  if (lost) return lost.branch.assumptions.at(-1);
  if (doubts.length === 0 || new Set(endings.map(({ verdict }) => verdict)).size === 1) return undefined;

  // For each doubt, the verdicts of each outcome, and how many branches of each verdict met it at all.
  const met = new Map<object, { doubt: Doubt; outcomes: Map<number, Set<string>>; endings: Set<EndedBranch> }>();
  for (const ended of endings) {
    for (const assumption of ended.branch.assumptions) {
      const entry = met.get(assumption.key) ?? {
        doubt: assumption,
        outcomes: new Map<number, Set<string>>(),
        endings: new Set(),
      };
      met.set(assumption.key, entry);
      entry.endings.add(ended);
      entry.outcomes.set(
        assumption.outcome,
        (entry.outcomes.get(assumption.outcome) ?? new Set<string>()).add(ended.verdict),
      );
    }
  }
  for (const { doubt, outcomes, endings: parted } of met.values()) {
    const anyway = endings.filter((ended) => !parted.has(ended)).map(({ verdict }) => verdict);
    const sides = [...outcomes.values(), ...(outcomes.size === 1 ? [[]] : [])];
    if (new Set(sides.map((verdicts) => [...new Set([...verdicts, ...anyway])].sort().join())).size > 1) return doubt;
  }
  // Branches that made the same random choices can differ only by a doubt.
  const byDraws = new Map(endings.map(({ branch, verdict }) => [branch.draws, verdict]));
  const odd = endings.find(({ branch, verdict }) => byDraws.get(branch.draws) !== verdict);
  return odd && (odd.branch.assumptions[0] ?? doubts[0]);
}

function conclude(walk: Walk, sent: Packet): Trace {
  const branches = walk.endings.map((ended) => branchOf(ended, sent));
  const doubt = decisiveDoubt(walk);
  // The branch to show is a failing one if there is any, and among those the one with the fewest assumptions.
  const ranks = walk.endings.map(({ verdict, branch }) => {
    const assumed = branch.assumptions.filter(({ outcome }) => outcome > 0).length;
    return (verdict === 'accept' ? 2 ** 20 : 0) + assumed;
  });
  const shown = branches[ranks.indexOf(Math.min(...ranks))];
  if (!shown) throw new Error('the tracer lost the packet');
  if (doubt) return { verdict: 'unknown', shown, doubt: { at: doubt.at, why: doubt.why }, branches };
  return {
    verdict: branches.every(({ verdict }) => verdict === shown.verdict) ? shown.verdict : 'mixed',
    shown,
    branches,
  };
}

function tupleFrom({ src, dst, protocol, sport = EPHEMERAL_PORT, dport }: Packet): Tuple {
  const ported = hasPorts(protocolNumber(protocol) ?? 0);
  return {
    src: toNumber(src),
    dst: toNumber(dst),
    sport: ported ? sport : undefined,
    dport: ported ? dport : undefined,
  };
}

function stateOf(sent: Packet): PacketState {
  const family = familyOf(sent.dst);
  const protocol = protocolNumber(sent.protocol === 'icmp' && family === 'ipv6' ? 'icmpv6' : sent.protocol);
  if (protocol === undefined) throw new Error(`${sent.protocol} is not a protocol that nodenet knows`);
  if (familyOf(sent.src) !== family) throw new Error(`${sent.src} and ${sent.dst} are not of one family`);
  const original = tupleFrom(sent);
  // What arrives on loopback was sent by the node.
  const ports = { in: sent.in === 'lo' ? undefined : sent.in, inPort: sent.inPort, outPort: sent.outPort };
  return {
    ...original,
    ...ports,
    original,
    family,
    protocol,
    reply: false,
    direct: sent.direct,
    mark: BigInt(sent.mark ?? 0),
    ctMark: 0n,
    state: 'unseen',
    rewrites: [],
  };
}

async function follow(model: Model, sent: Packet, packet: PacketState, rereads = REREADS): Promise<Trace> {
  const { family } = packet;
  const [tables, router, links] = await Promise.all([
    model.tables(family),
    model.rulesOnly ? undefined : routerOf(model, family),
    model.links(),
  ]);
  const out = sent.in === 'lo' ? 'lo' : sent.out;
  const walk = new Walk(model, tables, router ? liveNetwork(router, links) : assumedNetwork(out));
  const journey = router ? new RoutedJourney(walk, model, router, links) : new Journey(walk, out);
  // Without links, a packet that leaves by the interface that it came in on is taken to cross a bridge.
  const bridged = !router && packet.in !== undefined && packet.in === out;
  const branch = { packet: bridged ? { ...packet, bridge: 'crossing' as const } : packet, assumptions: [], draws: '' };
  try {
    await (packet.in === undefined ? journey.send(branch) : journey.receive(branch));
  } catch (error) {
    if (!(error instanceof RulesChanged) || rereads === 0) throw error;
    return follow(await model.again(), sent, packet, rereads - 1);
  }
  return conclude(walk, sent);
}

/** Walks a connection's first packet through the node. Rejects when a part of the node cannot be read. */
export async function trace(model: Model, sent: Packet): Promise<Trace> {
  return follow(model, sent, stateOf(sent));
}

function asReply(packet: PacketState, connection: Connection | undefined, request: Packet): PacketState {
  if (!connection) return { ...packet, reply: true };
  const [original, translated] = [tupleFrom(connection.original), tupleFrom(request)];
  return { ...packet, reply: true, original, translated, ctMark: connection.mark };
}

/** Walks the reply to an accepted branch. It arrives where the branch left, unless `arrival` says otherwise. */
export async function traceReply(
  model: Model,
  accepted: Pick<Branch, 'packet' | 'fate' | 'connection' | 'virtual'>,
  arrival?: Pick<Packet, 'in' | 'inPort' | 'direct' | 'mark'>,
): Promise<Trace> {
  const { packet: request, fate, connection, virtual } = accepted;
  const reply: Packet = {
    src: request.dst,
    dst: request.src,
    protocol: request.protocol,
    sport: request.dport,
    dport: request.sport,
    ...(fate === 'left' && (arrival ?? { in: request.out, inPort: request.outPort })),
    outPort: request.inPort,
  };
  const state = { ...stateOf(reply), virtual: virtual && { dst: toNumber(virtual.address), dport: virtual.port } };
  return follow(model, reply, asReply(state, connection, request));
}
