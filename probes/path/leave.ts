// What becomes of a branch that its namespace has finished with: which link it takes, or which fault ends it.
import { familyOf, isSingle } from '../address.ts';
import { goesByGateway, isAskedAmongPods, isSentRound, keepsFarSource } from '../flows/causes.ts';
import { listedPods } from '../node/pods/local.ts';
import { serviceRules } from '../node/services/rules.ts';
import type { Packet } from '../packet/packet.ts';
import { routeTo } from '../packet/route/query.ts';
import { routeText } from '../packet/route/text.ts';
import { type Branch, describe } from '../packet/trace/branch.ts';
import { trace } from '../packet/trace/trace.ts';
import { isOwnSubnet } from './attachment.ts';
import { ipvsSourceFault } from './masquerade.ts';
import { holderOf, homeOf, intoNode, overNetwork, peerOf, strayFromPeer, unanswerable } from './network.ts';
import { linkNamed, type Pod, podLabel } from './space.ts';
import { throughTunnel } from './tunnel.ts';
import { routeFault, verdictFault } from './verdicts.ts';
import { detachment, hasOtherPorts, intoPod, outOfPod } from './veth.ts';
import {
  carried,
  type Fault,
  type NamedSite,
  narrowed,
  nextHopOf,
  type Passage,
  type Stop,
  stopOf,
  unseeing,
  type Way,
} from './way.ts';

const carriers = { ebpf: 'eBPF', ovs: 'Open vSwitch', direct: "a link that bypasses the node's stack", netfilter: '' };

/** Names what carries pods' packets past the node's rules and routes. Empty where nothing does. */
export const carrierOf = ({ network }: NamedSite): string => carriers[network?.dataplane ?? 'netfilter'];

/** Goes on at the destination's pod, where the way there cannot be seen. */
export async function skipAhead(way: Way, what: string, { packet }: Pick<Branch, 'packet'>): Promise<Passage> {
  const next = { ...unseeing(way, what), oneWay: true };
  const node = homeOf(way.nodes, packet.dst);
  const known = node?.podAt(packet.dst);
  if (!node || !known) return { way: next, beyond: 'answers' };
  const pod = await node.open(known);
  const detached = await detachment(next, node, pod, packet.dst);
  if (detached) return detached;
  const link = pod.inside?.links.find(({ addresses }) =>
    addresses.some(({ cidr }) => cidr.startsWith(`${packet.dst}/`)),
  );
  if (!pod.inside || !link) return { way: next, beyond: 'answers' };
  return { way: next, into: { node, pod, space: pod.inside }, packet: { ...carried(packet), in: link.name } };
}

export const isUntranslated = ({ connection: { to }, direction }: Way, { dst }: Packet): boolean =>
  to.service === true && direction === 'request' && dst === to.address;

export function untranslated({ name }: NamedSite, address: string): Fault {
  return {
    ...{ kind: 'untranslated', check: 'proxy.untranslated', subject: address },
    summary: `No rule on node ${name} translates the Service's address ${address} to an endpoint`,
    evidence: [{ source: 'Service rules', text: `the packet passes the NAT rules, and still goes to ${address}` }],
    remedy: { text: "Read kube-proxy's log on this node, and restart it so that it writes its rules again." },
  };
}

function noSuchPod({ name }: NamedSite, address: string): Fault {
  return {
    ...{ kind: 'address', check: 'path.no-pod', subject: address },
    summary: `No pod on node ${name} has the address ${address}`,
    evidence: [{ source: `node ${name}`, text: `${address} is in its pod subnet, and none of its pods has it` }],
    remedy: { text: 'The pod that had it is gone. Have the caller look up the name again, or use a Service.' },
  };
}

const isOffPath = ({ decidedBy }: Branch): boolean =>
  decidedBy.kind === 'sysctl' && decidedBy.path.endsWith('/rp_filter');

/** A pod calls another node's own address by the uplink, where the reverse path filter expects it to be masqueraded. */
async function unmasqueraded(way: Way, node: NamedSite, branch: Branch): Promise<Passage | undefined> {
  const { src, dst } = branch.sent;
  if (!isOffPath(branch) || way.direction !== 'request' || !holderOf([node], dst)) return undefined;
  const sender = way.requests.find(({ stop }) => !stop.pod && stop.node !== node && stop.node.podAt(src));
  const fault = sender && (await unanswerable(sender.stop.node, sender.branch));
  return fault && { way, fault, at: sender.stop };
}

/** The reverse path filter drops a packet when the route back is what is wrong, and loosening it would not help. */
async function wayBackFault(way: Way, node: NamedSite, branch: Branch): Promise<Fault | undefined> {
  if (!isOffPath(branch)) return undefined;
  const { sent } = branch;
  const { type, device, route, text } = await routeTo(node.space.model, { dst: sent.src });
  const back = { src: sent.dst, dst: sent.src, protocol: sent.protocol, out: device };
  const isPod = node.podAt(sent.src) !== undefined;
  if (type !== 'unicast' || (isPod && device !== sent.in))
    return routeFault(node, back, { source: 'route', text }, { behind: isPod ? sent.in : undefined, astray: device });
  return strayFromPeer(way, node, { packet: back, route });
}

/** An IPv6 pod that has lost its address may still reach its own node, and a pod on its own bridge. */
async function isNextDoor(way: Way, node: NamedSite, pod: Pod, { verdict, packet }: Branch): Promise<boolean> {
  if (verdict !== 'accept' || familyOf(packet.dst) !== 'ipv6') return false;
  if (holderOf([node], packet.dst)) return true;
  if (pod.bridge === undefined) return false;
  const isNeighbour = ({ address }: { address: string }): boolean =>
    node.podAt(address) !== undefined && !pod.addresses.includes(address);
  if (!isUntranslated(way, packet)) return isNeighbour({ address: packet.dst });
  const ports = (await (await node.facts.ifKnown(serviceRules))?.at(packet.dst)) ?? [];
  const endpoints = (await Promise.all(ports.map((it) => it.endpoints()))).flat();
  return endpoints.some(isNeighbour);
}

async function leavePod(way: Way, stop: Stop & { pod: Pod }, branch: Branch): Promise<Passage> {
  const { node, pod } = stop;
  const { packet, verdict, decidedBy } = branch;
  const isRouted = verdict === 'accept' || decidedBy.kind === 'route';
  const detached = isRouted ? await detachment(way, node, pod, packet.dst) : undefined;
  if (
    detached &&
    'fault' in detached &&
    detached.fault.kind === 'address' &&
    (await isNextDoor(way, node, pod, branch))
  )
    return { way: unseeing(way, `whether a link-local address will do. ${detached.fault.summary}`), beyond: 'lost' };
  if (detached) return detached;
  if (verdict !== 'accept') return { way, fault: verdictFault(way, stop, branch), at: stop };
  const carrier = carrierOf(node);
  if (carrier) return skipAhead(way, `the way from pod ${podLabel(pod)}, because ${carrier} carries it`, branch);
  if (pod.veth && pod.link?.name === packet.out) return outOfPod(way, stop, pod.veth, branch);
  return skipAhead(way, `what lies behind ${packet.out ?? ''} of pod ${podLabel(pod)}`, branch);
}

/** The address is in the node's own pod subnet, and nothing there can have it. */
async function isVacant(node: NamedSite, { packet: { dst }, route }: Branch): Promise<boolean> {
  // Calico routes by itself each address that it lends to another node.
  const isRoutedAlone = route?.type === 'unicast' && isSingle(route.dst);
  if (isRoutedAlone || carrierOf(node) || !isOwnSubnet(node, dst) || holderOf([node], dst)) return false;
  const { bridge } = node.network ?? {};
  // Weave's bridge leads to the pods of every node.
  if (bridge) return !hasOtherPorts(node, bridge);
  return !(await node.facts.ifKnown(listedPods))?.some(({ address }) => address === dst);
}

/** A pod can be a gateway, as for a VPN. This one cannot pass the packet on, or hands it back to the node as it came. */
async function isDeadEnd(node: NamedSite, branch: Branch): Promise<boolean> {
  const gateway = node.podAt(nextHopOf(branch));
  const { inside, link } = gateway ? await node.open(gateway) : { inside: undefined, link: undefined };
  if (!inside || !link) return false;
  const { branches } = await trace(inside.model, { ...carried(branch.packet), in: link.name });
  return branches.every(({ verdict, decidedBy, packet, rewrites }) =>
    verdict === 'accept'
      ? packet.out === link.name && rewrites.length === 0
      : verdict !== 'unknown' && ['route', 'sysctl'].includes(decidedBy.kind),
  );
}

async function leaveNode(way: Way, node: NamedSite, branch: Branch): Promise<Passage[]> {
  const { sent, packet, verdict, decidedBy, route, base } = branch;
  const fail = (fault: Fault): Passage[] => [{ way, fault, at: { node } }];
  const isRouted = verdict === 'accept' || decidedBy.kind === 'route';
  const ended = isRouted ? undefined : verdictFault(way, stopOf(node), branch);
  if (
    isUntranslated(way, packet) &&
    (isRouted ? sent.in !== undefined || verdict === 'accept' : base?.hook === 'forward' && ended?.kind === 'rule')
  )
    return fail(untranslated(node, packet.dst));
  if (ended)
    return [
      (await unmasqueraded(way, node, branch)) ?? {
        way,
        fault: (await wayBackFault(way, node, branch)) ?? ended,
        at: { node },
      },
    ];

  const isPodHere = (address: string): boolean => node.podAt(address) !== undefined || isOwnSubnet(node, address);

  if (way.direction === 'request' && keepsFarSource(node.space.links, isPodHere, branch))
    return fail(await ipvsSourceFault(node.facts, branch));
  const known = node.podAt(packet.dst);
  const pod = known && (await node.open(known));
  const detached = pod && (await detachment(way, node, pod, packet.dst));
  if (detached) return [detached];
  if (!pod && (await isVacant(node, branch))) return fail(noSuchPod(node, packet.dst));
  const link = linkNamed(node.space, packet.out);
  if (verdict !== 'accept' || !link) return fail(verdictFault(way, stopOf(node), branch));

  const isBridged = branch.steps.some(({ stage }) => stage === 'bridge');
  const next = isBridged
    ? way
    : narrowed(way, { kind: 'routed', mtu: route?.mtu ?? link.mtu, link: link.name, at: { node } });
  const taken = route ? { source: 'route', text: routeText(route) } : describe(decidedBy);
  const astray = (behind?: string): Passage[] =>
    fail(routeFault(node, { ...packet, in: sent.in }, taken, { behind, astray: link.name }));
  // A pod with an AWS security group of its own meets even its node by way of the cloud's network.
  const carrier = pod?.vethName?.startsWith('vlan') ? "the cloud's network" : carrierOf(node);
  if (carrier && (pod ?? peerOf(way, node, packet.dst)))
    return [await skipAhead(next, `the way to ${packet.dst}, because ${carrier} carries it`, branch)];
  if (pod) {
    const behind = pod.veth?.master ?? pod.vethName ?? pod.bridge;
    if (behind === link.name && goesByGateway(node.space.links, branch)) return astray(behind);
    if (behind === undefined || behind === link.name) return [await intoPod(next, node, pod, branch)];
    if (!isSentRound(branch)) return astray(behind);
    return [
      intoNode(
        unseeing(next, "the cloud's network, which this node sends its own pods' packets through", false),
        node,
        link,
        packet,
      ),
    ];
  }
  if (link.name === node.network?.bridgeName && isOwnSubnet(node, packet.dst))
    return [{ way: unseeing(next, `whatever has ${packet.dst} on ${link.name}`), beyond: 'answers' }];
  if (link.kind === 'dummy' || (link.bridge && !link.carrier) || (await isDeadEnd(node, branch))) return astray();
  if (node.network && isAskedAmongPods(node.space.links, node.network, branch)) return astray();
  const stray = await strayFromPeer(way, node, { packet: { ...packet, in: sent.in }, route });
  if (stray) return fail(stray);
  return link.tunnel ? throughTunnel(next, node, link, branch) : [await overNetwork(next, node, link, branch)];
}

/** For a branch that is not delivered in its namespace. */
export async function leave(way: Way, stop: Stop, branch: Branch): Promise<Passage[]> {
  if (branch.verdict === 'unknown') return [{ way, beyond: 'lost' }];
  const { node, pod } = stop;
  return pod ? [await leavePod(way, { ...stop, pod }, branch)] : leaveNode(way, node, branch);
}
