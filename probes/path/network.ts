// A packet's passage over the network between the nodes, of which only the two ends can be seen.
import { contains } from '../address.ts';
import { isPublic, masquerading, peerRouting } from '../flows/expected.ts';
import type { Link } from '../host/net/links.ts';
import { isCalicoRoute, otherNodes } from '../node/pods/remotes.ts';
import { isServiceLink } from '../packet/ipvs.ts';
import type { Packet } from '../packet/packet.ts';
import { routeTo } from '../packet/route/query.ts';
import { routeText } from '../packet/route/text.ts';
import type { Branch } from '../packet/trace/branch.ts';
import { trace } from '../packet/trace/trace.ts';
import { sh } from '../shell.ts';
import { isOwnSubnet } from './attachment.ts';
import { masqueradeFault } from './masquerade.ts';
import { silentNextHop, staleNeighbour } from './neighbours.ts';
import { holds, linkNamed, type Site } from './space.ts';
import { routeFault } from './verdicts.ts';
import {
  carried,
  type Fault,
  type NamedSite,
  narrowed,
  nextHopOf,
  type Passage,
  stopOf,
  unseeing,
  type Way,
} from './way.ts';

export const linkHolding = ({ space }: Site, address: string): Link | undefined =>
  space.links.find((link) => !isServiceLink(link) && holds(link, address));

/** The node at hand that has this address itself. */
export const holderOf = (nodes: NamedSite[], address: string): NamedSite | undefined =>
  nodes.find((node) => linkHolding(node, address));

/** The node at hand behind which a pod's address lies. */
export const homeOf = (nodes: NamedSite[], address: string): NamedSite | undefined =>
  nodes.find((node) => node.podAt(address)) ?? nodes.find((node) => isOwnSubnet(node, address));

/** Names the other node whose pod has this address, if anything shows that it is a pod's. */
export function peerOf({ nodes, connection }: Way, node: NamedSite, address: string): string | undefined {
  const home = homeOf(nodes, address);
  if (home) return home === node ? undefined : home.name;
  const named = connection.pods?.find((pod) => pod.address === address);
  const remote = node.network?.remotes.find(({ subnet }) => contains(subnet, address));
  const inCluster = node.network?.clusterRanges.some((range) => contains(range, address));
  if (!remote && !inCluster && (!named || named.node === node.name)) return undefined;
  return named?.node ?? remote?.nodeName ?? remote?.node ?? `of ${address}`;
}

export function deadLink({ name, up }: Link, node: NamedSite): Fault {
  const state = up ? 'has no carrier' : 'is down';
  return {
    ...{ kind: 'link', check: 'route.blocked-flow', subject: name },
    summary: `The link ${name} of node ${node.name} ${state}`,
    evidence: [{ source: name, text: `the link ${state}` }],
    remedy: up
      ? { text: "Look at the cable, the switch's port or the virtual machine's adapter." }
      : {
          text: 'Set it up, and have whatever manages it put its routes back.',
          commands: [sh`ip link set ${name} up`],
        },
  };
}

/** Nothing on a node says where a packet comes in, so it is taken to come the way that it is answered. */
export async function arrivalAt(node: Site, { src, dst }: Packet): Promise<Link | undefined> {
  const isUplink = (link: Link | undefined): boolean => link?.carrier === true && !link.tunnel && link.name !== 'lo';
  const own = linkHolding(node, dst);
  const back = linkNamed(node.space, (await routeTo(node.space.model, { dst: src, src: dst })).device);
  const usual = (await node.space.model.routes(dst.includes(':') ? 'ipv6' : 'ipv4')).find((it) =>
    it.dst.endsWith('/0'),
  );
  return [own, back, linkNamed(node.space, usual?.hops[0]?.device)].find(isUplink) ?? own ?? back;
}

/** The packet reaches another node by `link`. */
export function intoNode(way: Way, node: NamedSite, link: Link | undefined, packet: Packet): Passage {
  if (!link) return { way: unseeing(way, `the link by which ${packet.src} reaches node ${node.name}`), beyond: 'lost' };
  if (!link.carrier) return { way, fault: deadLink(link, node), at: { node } };
  const next = narrowed(way, { kind: 'wire', mtu: link.mtu, link: link.name, at: { node } });
  return { way: next, into: stopOf(node), packet: { ...carried(packet), in: link.name } };
}

/** The next hop of a lost route over VXLAN, if the fixed entry for the peer's end of the tunnel is still there. */
async function tunnelledHop({ space }: Site, subnet: string): Promise<string[] | undefined> {
  const end = (await space.neighbours()).find(
    ({ address, device, states }) =>
      states.includes('PERMANENT') && linkNamed(space, device)?.kind === 'vxlan' && contains(subnet, address),
  );
  return end && ['via', end.address, 'dev', end.device, 'onlink'];
}

/** Returns a fault if the route that a packet takes to another node's pod cannot be the one that is meant. */
export async function strayFromPeer(
  way: Way,
  node: NamedSite,
  { packet, route }: Pick<Branch, 'packet' | 'route'>,
): Promise<Fault | undefined> {
  const { dst, out } = packet;
  const [peer, link, next] = [peerOf(way, node, dst), linkNamed(node.space, out), nextHopOf({ route, packet })];
  if (peer === undefined || !route || !link || node.network?.cloudAddresses !== false) return undefined;
  if (node.network.tunnels.some((it) => it.link.name === out) || holderOf(way.nodes, next)) return undefined;
  const home = homeOf(way.nodes, dst);
  const remote = node.network.remotes.find(({ subnet }) => contains(subnet, dst));
  const evidence = { source: 'route', text: routeText(route) };
  const usual = await routeTo(node.space.model, {
    dst: next === dst ? dst : next.includes(':') ? '2001:db8::1' : '198.51.100.1',
  });
  const isCaptured = remote?.observed === true && remote.subnet !== route.dst && remote.device !== out;
  if (isCaptured || (next === dst && !link.tunnel && link.kind !== 'tun' && route.protocol !== 'bird'))
    return routeFault(node, packet, evidence, { behind: remote?.device, astray: out });

  const subnet = remote?.subnet ?? home?.network?.subnets.find((it) => contains(it, dst)) ?? dst;
  const common = { kind: 'route', subject: `route to ${subnet}` } as const;
  const check = ['flannel', 'canal'].includes(node.network.cni ?? '') ? 'route.flannel-peers' : 'pod.peer-routes';
  const text = "Restart the pod network's agent on this node, which writes the routes to other nodes.";
  // The peer's address on the network that it shares with this node.
  const beside = home?.space.links
    .flatMap(({ addresses }) => addresses.map(({ cidr }) => cidr.replace(/\/.*/, '')))
    .find((address) => link.addresses.some(({ cidr, scope }) => scope === 'global' && contains(cidr, address)));
  if (!route.dst.endsWith('/0')) {
    if (beside === undefined || next === usual.gateway || next === dst) return undefined;
    const summary = `The route to ${subnet} on node ${node.name} leads to ${next}, and node ${peer} is at ${beside}`;
    return { ...common, check, summary, evidence: [evidence], remedy: { text } };
  }
  const back = home?.network?.remotes.find((it) => it.observed && node.network?.subnets.includes(it.subnet));
  const meant =
    (await node.facts.ifKnown(peerRouting)) ??
    (back && { source: `node ${peer}`, text: `it has a route of its own to ${back.subnet}` });
  if (!meant) return undefined;
  const isDirect = beside !== undefined && node.network.tunnels.length === 0 && !home?.network?.tunnels.length;
  const via = isDirect ? ['via', beside] : await tunnelledHop(node, subnet);
  const commands = via && { commands: [sh`ip route add ${subnet} ${via}`], undo: [sh`ip route del ${subnet} ${via}`] };
  return {
    ...{ ...common, check, evidence: [{ ...evidence, text: `${dst} goes by "${evidence.text}"` }, meant] },
    summary: `Node ${node.name} has no route to the pods of node ${peer}, in ${subnet}`,
    explainedBy: [{ check }],
    remedy: commands ? { text: `${text} Or put the route back.`, ...commands } : { text },
  };
}

/** Returns a fault if a pod's request leaves the cluster with a source that is meant to be masqueraded. */
export async function unanswerable(node: NamedSite, branch: Branch): Promise<Fault | undefined> {
  const { sent, packet } = branch;
  if (!node.podAt(packet.src) || isPublic(packet.src) || !node.network || node.network.cloudAddresses) return undefined;
  const { tunnels, remotes, cni } = node.network;
  // A network that tunnels or that writes its own routes has told no router where its pods are. One with BGP may have.
  const isHidden =
    tunnels.length > 0 || (remotes.some((it) => it.observed) && !['calico', 'kube-router'].includes(cni ?? ''));
  const guess = isHidden && isPublic(packet.dst) ? await node.facts.ifKnown(peerRouting) : undefined;
  const meant = (await node.facts.ifKnown(masquerading)) ?? guess;
  if (!meant) return undefined;
  // Where only some destinations are left out, someone has chosen them.
  const dst = packet.dst.includes(':') ? '2001:db8::ffff' : '203.0.113.254';
  const { shown } = await trace(node.space.model, { ...sent, dst, direct: false });
  return shown.packet.src === sent.src ? masqueradeFault(node, branch, meant) : undefined;
}

/** Another node can answer a pod's own address. */
async function isPeerAddress({ network, facts }: NamedSite, address: string): Promise<boolean> {
  const peers = (await otherNodes(facts)).flatMap(({ internalIps }) => internalIps);
  return [...peers, ...(network?.remotes.map(({ node }) => node) ?? [])].includes(address);
}

/**
 * Returns a fault if the kernel has asked in vain for the machine that a route of its own hands the packet to. Another
 * node, and a server on the link's own network, may just be down.
 */
async function deadEnd({ space, network }: NamedSite, link: Link, branch: Branch): Promise<Fault | undefined> {
  const { route, packet } = branch;
  const next = nextHopOf(branch);
  if (!route || route.dst.endsWith('/0') || isCalicoRoute(route)) return undefined;
  if (network?.remotes.find(({ subnet }) => contains(subnet, packet.dst))?.subnet === route.dst) return undefined;
  if (next === packet.dst && link.addresses.some(({ cidr }) => contains(cidr, next))) return undefined;
  const entry = (await space.neighbours()).find(({ address, device }) => address === next && device === link.name);
  if (!entry?.states.some((state) => state === 'FAILED' || state === 'INCOMPLETE')) return undefined;
  const found = silentNextHop(entry, routeText(route), next === packet.dst ? 'address' : 'gateway');
  return { kind: 'neighbour', check: 'traffic.next-hop', ...found };
}

/** The branch leaves a node by a link that is neither a pod's nor a tunnel. */
export async function overNetwork(way: Way, node: NamedSite, link: Link, branch: Branch): Promise<Passage> {
  const { packet } = branch;
  const [others, next] = [way.nodes.filter((it) => it !== node), nextHopOf(branch)];
  const fail = (fault: Fault): Passage => ({ way, fault, at: { node } });
  if (!link.carrier) return fail(deadLink(link, node));
  const between = (peer: NamedSite): string => `the network between ${[node.name, peer.name].sort().join(' and ')}`;

  const neighbour = holderOf(others, next);
  const theirs = neighbour && linkHolding(neighbour, next);
  if (neighbour && theirs) {
    const stale = await staleNeighbour(stopOf(node), link.name, next, [theirs]);
    return stale ? fail(stale) : intoNode(unseeing(way, between(neighbour), false), neighbour, theirs, packet);
  }
  const silent = await deadEnd(node, link, branch);
  if (silent) return fail(silent);
  const home = homeOf(others, packet.dst);
  const target = home ?? holderOf(others, packet.dst);
  if (target) {
    const routed = !home || node.network?.cloudAddresses === true;
    const seen = routed ? way : unseeing(way, `whether the router ${next} has a route to ${packet.dst}`);
    return intoNode(unseeing(seen, between(target), false), target, await arrivalAt(target, packet), packet);
  }
  const peer = peerOf(way, node, packet.dst);
  if (peer !== undefined)
    return { way: unseeing(way, `node ${peer}, and the network that leads there`), beyond: 'answers' };
  if (way.direction === 'reply')
    return { way: unseeing(way, `the network beyond node ${node.name}`, false), beyond: 'answers' };
  const fault = await unanswerable(node, branch);
  if (fault && !(await isPeerAddress(node, packet.dst))) return fail(fault);
  const back = node.podAt(packet.src) ? `, and whether it has a way back to the pod's own address ${packet.src}` : '';
  return { way: unseeing(way, `${packet.dst} and the network that leads there${back}`), beyond: 'answers' };
}
