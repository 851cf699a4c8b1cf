import { addressOf, contains, type Family, familyOf, isSingle, prefixOf } from '../../address.ts';
import { Absent, recordedOr } from '../../errors.ts';
import { defineFact, type Facts } from '../../facts.ts';
import type { ApiNode } from '../../host/api/objects.ts';
import type { Host } from '../../host/host.ts';
import type { Link, Neighbour, TunnelEndpoint } from '../../host/net/links.ts';
import type { Route } from '../../host/net/routing.ts';
import { whileSame } from '../../memoized.ts';
import { links, neighbours } from '../../node/basics.ts';
import { ownNode } from '../../node/cluster.ts';
import { flannelAddress, flannelNote } from '../../node/cni/flannel-notes.ts';
import { podRoutes } from '../../node/cni/network-in-use.ts';
import { subnetFileOf } from '../../node/cni/networks.ts';
import { podNetwork } from '../../node/pods/network.ts';
import { routeText } from '../../packet/route/text.ts';
import { sh } from '../../shell.ts';

/** One family's VXLAN link. A packet needs a route to it, a neighbour entry on it, and an entry in its FDB. */
export interface Vxlan {
  link: Link;
  family: Family;
  /** By address. */
  neighbours: Map<string, Neighbour>;
  /** By the peer's MAC address. */
  fdb: Map<string, TunnelEndpoint>;
  /** The MAC address that leads to each node, unless several do. */
  macs: Map<string, string | undefined>;
}

/** What the kernel holds of flannel's ways to other nodes. */
export interface FlannelPaths {
  /** This node's. */
  subnets: string[];
  /** Every address of this node's own. */
  local: Set<string>;
  /** Of the main table, by destination. */
  routes: Map<string, Route>;
  /** Those of them that lead into the link of a backend that routes the cluster's whole range at once. */
  wideRoutes: Route[];
  vxlans: Vxlan[];
}

/** Another node's pod subnet that cannot be reached. */
export interface Gap {
  subnet: string;
  node?: string;
  faults: string[];
  /** Empty when not all that is needed is known. */
  commands: string[];
}

export const LINK_GONE = "flannel's VXLAN link is gone";

/** The links of the backends that route the cluster's whole range at once. */
const wholeRange = new Map([
  ['wireguard', /^flannel-wg/],
  ['udp', /^flannel0$/],
]);

/** The notes in the Node outlive flannel, and its file in /run does not outlive the boot. */
async function hasRegistered(host: Host, facts: Facts): Promise<boolean> {
  if (flannelNote(await facts.ifKnown(ownNode), 'backend-type') === undefined) return false;
  return (await recordedOr(host.status(subnetFileOf({ type: 'flannel' })), undefined)) !== undefined;
}

const sorted = whileSame((routes: Route[]): Pick<FlannelPaths, 'routes' | 'wideRoutes'> => {
  const main = routes.filter(({ table }) => table === 'main').reverse();
  const patterns = [...wholeRange.values()];
  return {
    routes: new Map(main.map((route) => [route.dst, route])),
    wideRoutes: main.filter(({ hops }) => patterns.some((pattern) => pattern.test(hops[0]?.device ?? ''))),
  };
});

export const flannelPaths = defineFact(async (host, facts): Promise<FlannelPaths> => {
  const { cni, subnets } = await facts.get(podNetwork);
  const all = await facts.get(links);
  const found = all.filter(({ name, kind }) => kind === 'vxlan' && /^flannel(-v6)?\.\d+$/.test(name));
  // flanneld also serves a plain bridge config. Under any other network, its link is a leftover.
  const servesBridge = cni === 'bridge' && (found.length > 0 || (await hasRegistered(host, facts)));
  if (cni !== 'flannel' && cni !== 'canal' && !servesBridge) throw new Absent('flannel is not in use');
  const [routes, known] = await Promise.all([facts.get(podRoutes), facts.get(neighbours)]);
  const vxlans = found.map(async (link): Promise<Vxlan> => {
    const onLink = known.filter(({ device, mac }) => device === link.name && mac !== undefined);
    const entries = await host.tunnelEndpoints(link.name);
    const macs: Vxlan['macs'] = new Map();
    for (const { mac, remote } of entries) macs.set(remote, macs.has(remote) ? undefined : mac);
    return {
      link,
      family: link.name.includes('-v6') ? 'ipv6' : 'ipv4',
      neighbours: new Map(onLink.map((neighbour) => [neighbour.address, neighbour])),
      fdb: new Map(entries.map((entry) => [entry.mac, entry])),
      macs,
    };
  });
  return {
    subnets,
    local: new Set(all.flatMap(({ addresses }) => addresses.map(({ cidr }) => addressOf(cidr)))),
    ...sorted(routes),
    vxlans: await Promise.all(vxlans),
  };
});

/** `remote` and `mac` are the peer's, where its Node tells them. */
function vxlanGap(paths: FlannelPaths, vxlan: Vxlan, subnet: string, remote?: string, mac?: string): Gap[] {
  const [device, gateway, route] = [vxlan.link.name, addressOf(subnet), paths.routes.get(subnet)];
  const neighbour = vxlan.neighbours.get(route?.hops[0]?.gateway ?? gateway)?.mac;
  const wanted = mac ?? neighbour ?? vxlan.macs.get(remote ?? '');
  const entry = vxlan.fdb.get(wanted ?? '');
  const { port, id } = vxlan.link.tunnel ?? {};
  const faults = [
    !route && 'no route',
    route && route.hops[0]?.device !== device && `its route is ${routeText(route)}`,
    neighbour === undefined && 'no neighbour entry',
    neighbour !== undefined && neighbour !== wanted && `its neighbour entry has ${neighbour}, not ${wanted ?? ''}`,
    !entry && wanted !== undefined && 'no FDB entry',
    entry && remote !== undefined && entry.remote !== remote && `its FDB entry leads to ${entry.remote}, not ${remote}`,
    entry?.port !== undefined && entry.port !== port && `its FDB entry has the port ${entry.port}, not ${port ?? ''}`,
    entry?.vni !== undefined && entry.vni !== id && `its FDB entry has the VNI ${entry.vni}, not ${id ?? ''}`,
  ].filter((fault) => typeof fault === 'string');
  if (faults.length === 0) return [];
  const to = remote ?? entry?.remote;
  if (wanted === undefined || to === undefined) return [{ subnet, faults, commands: [] }];
  const commands = [
    sh`ip neighbour replace ${gateway} lladdr ${wanted} dev ${device} nud permanent`,
    sh`bridge fdb replace ${wanted} dev ${device} dst ${to} self permanent`,
    sh`ip route replace ${subnet} via ${gateway} dev ${device} onlink`,
  ];
  return [{ subnet, faults, commands }];
}

function subnetGap(paths: FlannelPaths, node: ApiNode, subnet: string): Gap[] {
  const family = familyOf(subnet);
  const [backend, remote] = [flannelNote(node, 'backend-type'), flannelAddress(node, family)];
  // flanneld has not registered there, which is that node's fault. No route helps where it has this node's address.
  if (remote === undefined || paths.local.has(remote)) return [];
  const route = paths.routes.get(subnet);
  // host-gw and ipip route straight to the node, as does VXLAN with DirectRouting.
  if (route?.hops[0]?.gateway === remote) return [];

  const vxlan = paths.vxlans.find((it) => it.family === family);
  if (backend === 'vxlan') {
    if (vxlan) return vxlanGap(paths, vxlan, subnet, remote, node.vtepMacs[family]);
    return [{ subnet, faults: [LINK_GONE], commands: [] }];
  }
  const pattern = wholeRange.get(backend ?? '');
  if (pattern) {
    return paths.wideRoutes.some(({ dst, hops }) => pattern.test(hops[0]?.device ?? '') && contains(dst, subnet))
      ? []
      : [{ subnet, faults: ['no route'], commands: [] }];
  }
  if (backend !== 'host-gw' && backend !== 'ipip') return [];
  const through = backend === 'ipip' ? ['dev', 'flannel.ipip', 'onlink'] : [];
  const fault = route ? `its route is ${routeText(route)}, but the node is at ${remote}` : 'no route';
  return [{ subnet, faults: [fault], commands: [sh`ip route replace ${subnet} via ${remote} ${through}`.trimEnd()] }];
}

/** By what flanneld on that node wrote into its Node. */
export function gapsToward(paths: FlannelPaths, node: ApiNode): Gap[] {
  return node.podCidrs.flatMap((subnet) => subnetGap(paths, node, subnet)).map((gap) => ({ ...gap, node: node.name }));
}

/** flanneld adds and removes a peer's three entries together, so any that is left tells of the others. */
export function gapsSeenLocally(paths: FlannelPaths): Gap[] {
  return paths.vxlans.flatMap((vxlan) => {
    const own = paths.subnets.find((subnet) => familyOf(subnet) === vxlan.family);
    const routed = [...paths.routes.values()].filter(
      ({ dst, hops }) => hops[0]?.device === vxlan.link.name && hops[0].gateway !== undefined && !isSingle(dst),
    );
    const gateways = new Set(routed.map(({ hops }) => hops[0]?.gateway));
    const unrouted = [...vxlan.neighbours.values()]
      .filter(({ address, states }) => states.includes('PERMANENT') && !gateways.has(address))
      .flatMap(({ address }) => (own === undefined ? [] : [`${address}/${prefixOf(own)}`]))
      .filter((subnet) => !paths.routes.has(subnet));
    return [...routed.map(({ dst }) => dst), ...unrouted].flatMap((subnet) => vxlanGap(paths, vxlan, subnet));
  });
}
