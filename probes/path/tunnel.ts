// A packet's passage through a tunnel: its outer packet on both nodes, and whether the two ends agree.
import { familyOf, isSingle } from '../address.ts';
import { boundTo } from '../flows/outer-packet.ts';
import type { Link } from '../host/net/links.ts';
import { IPV6_EXTRA } from '../node/pods/tunnels.ts';
import type { Packet } from '../packet/packet.ts';
import { routeTo } from '../packet/route/query.ts';
import { routeText } from '../packet/route/text.ts';
import { type Branch, describe } from '../packet/trace/branch.ts';
import { trace } from '../packet/trace/trace.ts';
import { sh } from '../shell.ts';
import { arrivalAt, deadLink, homeOf, holderOf, linkHolding, overNetwork, peerOf } from './network.ts';
import { linkNamed } from './space.ts';
import { routeFault, verdictFault } from './verdicts.ts';
import {
  carried,
  type Fault,
  type NamedSite,
  nextHopOf,
  type Passage,
  stopOf,
  through,
  unseeing,
  type Way,
} from './way.ts';

const FLOOD = '00:00:00:00:00:00';
const RESTART = "Restart the pod network's agent on this node, which sets up the tunnel from the Nodes' annotations.";

/** Where a tunnel sends a packet. */
interface FarEnd {
  remote: string;
  /** The inner frame's destination, where a fixed entry sets it. */
  mac?: string;
  port?: number;
  vni?: number;
}

const given = (address?: string): string | undefined => (address === 'any' ? undefined : address);

function tunnelFault(node: NamedSite, { name }: Link, what: string, text: string): Fault {
  const isFlannel = name.startsWith('flannel');
  return {
    ...{ kind: 'tunnel', check: isFlannel ? 'route.flannel-peers' : 'route.blocked-flow', subject: name },
    summary: `The tunnel ${name} of node ${node.name} ${what}`,
    evidence: [{ source: name, text }],
    explainedBy: isFlannel ? [{ check: 'route.flannel-link' }] : undefined,
    remedy: { text: RESTART },
  };
}

/** Returns `undefined` for a tunnel that keeps its peers to itself, as WireGuard does, or that learns them. */
async function farEndOf(node: NamedSite, link: Link, next: string): Promise<FarEnd | Fault | undefined> {
  const fixed = given(link.tunnel?.remote);
  if (link.kind === 'ipip') return { remote: fixed ?? next };
  if (link.kind !== 'vxlan') return undefined;
  const [neighbours, entries] = await Promise.all([node.space.neighbours(), node.space.tunnelEndpoints(link.name)]);
  const mac = neighbours.find(({ address, device }) => address === next && device === link.name)?.mac;
  const known =
    entries.find((entry) => entry.mac === mac) ?? (fixed === undefined ? undefined : { remote: fixed, mac });
  if (known) return known;
  if (entries.some((entry) => entry.mac === FLOOD)) return undefined;
  const lack = mac === undefined ? `neighbour entry for ${next}` : `FDB entry for ${mac}, which is ${next}`;
  return tunnelFault(node, link, `does not know which node ${next} is`, `there is no ${lack}`);
}

/** Traces an outer packet on one node, and gives each branch that passes to `onward`. */
async function outerOn(
  way: Way,
  [node, link]: [NamedSite, Link],
  packet: Packet,
  onward: (way: Way, branch: Branch) => Promise<Passage[]>,
): Promise<Passage[]> {
  const model = packet.in === undefined ? boundTo(node.space.model, link) : node.space.model;
  const passages = (await trace(model, packet)).branches.map(async (branch): Promise<Passage[]> => {
    const next = through(way, { node }, branch, link.name);
    if (branch.verdict === 'unknown') return [{ way: next, beyond: 'lost' }];
    if (branch.verdict === 'accept') return onward(next, branch);
    return [{ way: next, fault: verdictFault(next, stopOf(node), branch, link.name), at: { node } }];
  });
  return (await Promise.all(passages)).flat();
}

/** Returns the peer's end of the tunnel, or how the two ends differ. */
function otherEnd(
  [node, link]: [NamedSite, Link],
  peer: NamedSite,
  { mac, remote }: FarEnd,
  next: string,
): Link | [Fault, NamedSite] {
  const { id, port } = link.tunnel ?? {};
  const alike = peer.space.links.filter(({ kind }) => kind === link.kind);
  const agreeing = alike.filter(({ tunnel }) => tunnel?.id === id && tunnel?.port === port);
  const theirs = agreeing.find(({ up }) => up) ?? agreeing[0];
  const setting = ({ tunnel }: Link): string => `VNI ${tunnel?.id ?? 0} on port ${tunnel?.port ?? 0}`;
  if (!theirs) {
    const other = alike.find(({ name }) => name === link.name);
    if (!other) return [tunnelFault(peer, link, 'does not exist', `node ${node.name} sends to it`), peer];
    const text = `${setting(link)} on node ${node.name}, and ${setting(other)} on node ${peer.name}`;
    return [tunnelFault(peer, other, `does not agree with that of node ${node.name}`, text), peer];
  }
  if (!theirs.up) return [{ ...deadLink(theirs, peer), remedy: { text: RESTART } }, peer];
  if (mac === undefined || mac === theirs.mac || theirs.master !== undefined) return theirs;
  const text = `${next} is at ${mac} here, and the link on node ${peer.name} has ${theirs.mac ?? ''}`;
  const fault = tunnelFault(node, link, `sends to a MAC address that node ${peer.name} does not have`, text);
  const neighbour = (to = ''): string => sh`ip neighbour replace ${next} lladdr ${to} dev ${link.name} nud permanent`;
  const entry = [theirs.mac ?? '', 'dev', link.name, 'dst', remote];
  const commands = [sh`bridge fdb replace ${entry}`, neighbour(theirs.mac)];
  const undo = [neighbour(mac), sh`bridge fdb del ${entry}`];
  const advice = `Restart the pod network's agent on node ${peer.name}, so that it announces its MAC address again. If udev changed that address, set MACAddressPolicy=none for the link.`;
  return [{ ...fault, remedy: { text: advice, commands, undo } }, node];
}

function outerOf({ kind, tunnel }: Link, src: string, dst: string): Packet {
  return kind === 'ipip' ? { src, dst, protocol: 'ipip' } : { src, dst, protocol: 'udp', dport: tunnel?.port };
}

/** The limits that the outer packet met, as they apply to the packet in it. */
function lessHeaders(before: Way, after: Way, { kind }: Link, remote: string): Way {
  const headers = (kind === 'ipip' ? 20 : 50) + (familyOf(remote) === 'ipv6' ? IPV6_EXTRA : 0);
  const added = after.narrowings.slice(before.narrowings.length).map((it) => ({ ...it, mtu: it.mtu - headers }));
  return { ...after, narrowings: [...before.narrowings, ...added] };
}

/** For a tunnel whose outer packets cannot be worked out. */
function opaquely(way: Way, node: NamedSite, link: Link, { packet }: Branch): Passage {
  const next = unseeing(way, `the outer packets of the tunnel ${link.name}`);
  const peer = homeOf(way.nodes, packet.dst) ?? holderOf(way.nodes, packet.dst);
  if (!peer || peer === node || !linkNamed(peer.space, link.name)) return { way: next, beyond: 'answers' };
  return { way: next, into: stopOf(peer), packet: { ...carried(packet), in: link.name } };
}

export async function throughTunnel(way: Way, node: NamedSite, own: Link, inner: Branch): Promise<Passage[]> {
  const next = nextHopOf(inner);
  const fail = (fault: Fault, at = node, so = way): Passage[] => [{ way: so, fault, at: { node: at } }];
  const far = await farEndOf(node, own, next);
  if (!far) return [opaquely(way, node, own, inner)];
  if ('kind' in far) {
    // A tunnel knows the gateways behind it, and not each address of a network.
    const { route, packet, sent } = inner;
    if (!route || route.hops.some(({ gateway }) => gateway) || isSingle(route.dst)) return fail(far);
    const taken = { source: 'route', text: routeText(route) };
    return fail(routeFault(node, { ...packet, in: sent.in }, taken, { astray: own.name }));
  }
  const { remote, mac, port = own.tunnel?.port, vni: id = own.tunnel?.id } = far;
  const link: Link = { ...own, tunnel: { ...own.tunnel, port, id } };
  const entry = `${next} is reached at ${remote}`;
  if (linkHolding(node, remote)) {
    const text =
      "Two nodes announce the same address. Tell the pod network which link to use, as with flannel's --iface.";
    return fail({
      ...tunnelFault(node, link, `leads back to this node's own address ${remote}`, entry),
      remedy: { text },
    });
  }
  const home = homeOf(way.nodes, inner.packet.dst);
  if (home && home !== node && !holderOf(way.nodes, remote)) {
    // Behind NAT a node is reached at an address that it does not have itself, but that one is never a neighbour's.
    const isNear = (await routeTo(node.space.model, { dst: remote })).gateway === undefined;
    if (isNear)
      return fail(tunnelFault(node, link, `leads to ${remote}, which node ${home.name} does not have`, entry));
  }
  const local = given(link.tunnel?.local);
  if (local !== undefined && !linkHolding(node, local))
    return fail(tunnelFault(node, link, `sends from ${local}, which the node no longer has`, `local ${local}`));
  const src = local ?? (await routeTo(boundTo(node.space.model, link), { dst: remote })).src ?? remote;

  async function unwrap(outer: Way, peer: NamedSite, packet: Packet): Promise<Passage[]> {
    const theirs = otherEnd([node, link], peer, { remote, mac }, next);
    if (Array.isArray(theirs)) return fail(...theirs, outer);
    return outerOn(outer, [peer, theirs], packet, (arrived, { fate, mark, decidedBy }) => {
      if (fate !== 'delivered')
        return Promise.resolve(fail(routeFault(peer, packet, describe(decidedBy)), peer, arrived));
      const opened = { ...carried(inner.packet), in: theirs.name, mark };
      return Promise.resolve([{ way: lessHeaders(way, arrived, link, remote), into: stopOf(peer), packet: opened }]);
    });
  }

  // The outer packet is the same buffer in the kernel, so it starts with the mark of the inner one.
  return outerOn(way, [node, link], { ...outerOf(link, src, remote), mark: inner.mark }, async (left, branch) => {
    const uplink = linkNamed(node.space, branch.packet.out);
    if (!uplink || uplink.tunnel) return [opaquely(left, node, link, inner)];
    const narrowing = {
      kind: 'routed',
      mtu: uplink.mtu,
      link: uplink.name,
      at: { node },
      direction: way.direction,
    } as const;
    const passage = await overNetwork({ ...left, narrowings: [...left.narrowings, narrowing] }, node, uplink, branch);
    if ('into' in passage) return unwrap(passage.way, passage.into.node, passage.packet);
    if ('fault' in passage) return [passage];
    const peer = peerOf(way, node, inner.packet.dst) ?? remote;
    const unseen = unseeing(left, `node ${peer}, and the network that leads there`);
    if (way.direction === 'reply') return [{ way: unseen, beyond: 'answers' }];
    // The answer will need the peer's outer packets to be let in.
    const answer = outerOf(link, remote, src);
    const arrival = { ...answer, in: (await arrivalAt(node, answer))?.name };
    return outerOn({ ...unseen, direction: 'reply' }, [node, link], arrival, (back) =>
      Promise.resolve([{ way: { ...back, direction: way.direction }, beyond: 'answers' }]),
    );
  });
}
