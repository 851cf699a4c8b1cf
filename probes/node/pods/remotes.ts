import { familyOf, prefixOf, type Span, spanOf } from '../../address.ts';
import type { Facts } from '../../facts.ts';
import type { ApiNode } from '../../host/api/objects.ts';
import type { Host } from '../../host/host.ts';
import type { Route } from '../../host/net/routing.ts';
import { whileAlike } from '../../memoized.ts';
import { neighbours } from '../basics.ts';
import { nodeName, nodePage, ownNode } from '../cluster.ts';
import { networkInUse, podRoutes } from '../cni/network-in-use.ts';
import { type Tunnel, tunnelLinks } from './tunnels.ts';

export interface RemoteSubnet {
  subnet: string;
  /** The peer's address: the tunnel's outer destination, or the next hop. */
  node?: string;
  nodeName?: string;
  /** The interface that leads there. Missing where it has no route of its own. */
  device?: string;
  /** It has a route. Otherwise only the API server names it. */
  observed: boolean;
}

/** Calico's routes come from BIRD, or from Felix with protocol 80. */
export const isCalicoRoute = ({ protocol }: Route): boolean => protocol === 'bird' || protocol === '80';

/** With no range known, a network the size of this node's and close to it is taken for another node's. */
function isSibling(a: Span, b: Span): boolean {
  const size = a.last - a.first + 1n;
  const group = size << (a.family === 'ipv4' ? 8n : 16n);
  return a.family === b.family && size === b.last - b.first + 1n && a.first / group === b.first / group;
}

const holds = (outer: Span, inner: Span): boolean =>
  outer.family === inner.family && outer.first <= inner.first && inner.last <= outer.last;

/** On VXLAN the next hop is the peer's end of the tunnel: its MAC address leads to the node. */
async function outerAddresses(host: Host, facts: Facts, { link }: Tunnel): Promise<[string, string][]> {
  const [entries, known] = await Promise.all([
    host.tunnelEndpoints(link.name).catch(() => []),
    facts.ifKnown(neighbours),
  ]);
  const remotes = new Map(entries.map(({ mac, remote }) => [mac, remote]));
  return (known ?? []).flatMap(({ address, device, mac }): [string, string][] => {
    const remote = device === link.name ? remotes.get(mac ?? '') : undefined;
    return remote === undefined ? [] : [[`${device} ${address}`, remote]];
  });
}

/** The other nodes on this node's page of the cluster. Empty without the API server. */
export async function otherNodes(facts: Facts): Promise<ApiNode[]> {
  const [page, own] = await Promise.all([facts.ifKnown(nodePage), facts.ifKnown(nodeName)]);
  return page?.nodes.filter(({ name }) => name !== own) ?? [];
}

const keptRoutes = whileAlike<Route[]>();

export async function readRemotes(
  host: Host,
  facts: Facts,
  subnets: string[],
  clusterRanges: string[],
): Promise<RemoteSubnet[]> {
  const [routes, tunnels, { cni }, nodes] = await Promise.all([
    facts.get(podRoutes),
    facts.get(tunnelLinks),
    facts.get(networkInUse),
    otherNodes(facts),
  ]);
  // Calico's and Cilium's own IPAM ignore the podCIDR that a Node may have.
  const followsPodCidr = (await facts.ifKnown(ownNode))?.podCidrs.some((cidr) => subnets.includes(cidr));
  const owners = new Map(
    followsPodCidr ? nodes.flatMap((node) => node.podCidrs.map((cidr) => [cidr, node] as const)) : [],
  );
  const tunnelOn = new Map(tunnels.map((found) => [found.tunnel.link.name, found]));

  // A large cluster has thousands of routes, so each prefix is parsed once.
  const [own, ranges] = [subnets.map(spanOf), clusterRanges.map(spanOf)];
  const leadsToPods = (route: Route): boolean => {
    const [dst, hop] = [route.dst, route.hops[0]];
    const ownTunnel = tunnelOn.get(hop?.device ?? '')?.known?.of.includes(cni ?? '');
    if (route.type !== 'unicast' || (hop?.gateway === undefined && !ownTunnel)) return false;
    const span = spanOf(dst);
    if (own.some((subnet) => holds(subnet, span) || holds(span, subnet))) return false;
    if (ownTunnel || owners.has(dst) || (cni === 'calico' && isCalicoRoute(route))) return true;
    return ranges.some(({ family }) => family === span.family)
      ? ranges.some((range) => holds(range, span))
      : own.some((subnet) => isSibling(subnet, span));
  };
  const toPods = keptRoutes(routes, [cni, subnets, clusterRanges, [...owners.keys()], [...tunnelOn.keys()]], () =>
    routes.filter(leadsToPods),
  );

  const used = new Set(toPods.map(({ hops }) => hops[0]?.device));
  const vxlans = tunnels.filter(({ tunnel }) => tunnel.kind === 'vxlan' && used.has(tunnel.link.name));
  const outer = new Map((await Promise.all(vxlans.map(({ tunnel }) => outerAddresses(host, facts, tunnel)))).flat());
  const names = new Map(nodes.flatMap(({ name, internalIps }) => internalIps.map((ip) => [ip, name] as const)));
  const addressIn = (node: ApiNode | undefined, subnet: string): string | undefined =>
    node?.internalIps.find((ip) => familyOf(ip) === familyOf(subnet)) ?? node?.internalIps[0];

  const observed = toPods.map(({ dst, hops: [hop] }): RemoteSubnet => {
    const { device, gateway } = hop ?? {};
    const kind = tunnelOn.get(device ?? '')?.tunnel.kind;
    const direct = kind === undefined || kind === 'ipip';
    const node = (direct ? gateway : outer.get(`${device ?? ''} ${gateway ?? ''}`)) ?? addressIn(owners.get(dst), dst);
    return { subnet: dst, node, nodeName: owners.get(dst)?.name ?? names.get(node ?? ''), device, observed: true };
  });
  const routed = new Set(toPods.map(({ dst }) => dst));
  const named = [...owners]
    .filter(([subnet]) => !routed.has(subnet))
    .map(([subnet, node]) => ({ subnet, node: addressIn(node, subnet), nodeName: node.name, observed: false }));
  // Calico also routes single addresses, such as a peer's end of the tunnel. A block is the better example.
  return [...observed.sort((a, b) => prefixOf(a.subnet) - prefixOf(b.subnet)), ...named];
}
