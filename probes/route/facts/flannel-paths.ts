import { addressOf, bitsOf, canonical, contains, type Family, familyOf, isAddress, prefixOf } from '../../address.ts';
import { Absent } from '../../errors.ts';
import { defineFact } from '../../facts.ts';
import type { ApiNode } from '../../host/api/objects.ts';
import type { Link, Neighbour, TunnelEndpoint } from '../../host/net/links.ts';
import type { Route } from '../../host/net/routing.ts';
import { links, neighbours } from '../../node/basics.ts';
import { podRoutes } from '../../node/cni/network-in-use.ts';
import { podNetwork } from '../../node/pods/network.ts';
import { routeText } from '../../packet/route/text.ts';
import { sh } from '../../shell.ts';

/** One family's VXLAN link. A packet needs a route to it, a neighbour entry on it, and an entry in its FDB. */
export interface Vxlan {
  link: Link;
  family: Family;
  /** By address. */
  neighbours: Map<string, Neighbour>;
  fdb: TunnelEndpoint[];
}

/** What the kernel holds of flannel's ways to other nodes. */
export interface FlannelPaths {
  /** This node's. */
  subnets: string[];
  /** Of the main table, by destination. */
  routes: Map<string, Route>;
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

export const flannelPaths = defineFact(async (host, facts): Promise<FlannelPaths> => {
  const { cni, subnets } = await facts.get(podNetwork);
  const found = (await facts.get(links)).filter(
    ({ name, kind }) => kind === 'vxlan' && /^flannel(-v6)?\.\d+$/.test(name),
  );
  // flanneld also serves a plain bridge config. Under any other network, its link is a leftover.
  if (cni !== 'flannel' && cni !== 'canal' && !(cni === 'bridge' && found.length > 0)) {
    throw new Absent('flannel is not in use');
  }
  const [routes, known] = await Promise.all([facts.get(podRoutes), facts.get(neighbours)]);
  const vxlans = found.map(async (link): Promise<Vxlan> => {
    const onLink = known.filter(({ device, mac }) => device === link.name && mac !== undefined);
    return {
      link,
      family: link.name.includes('-v6') ? 'ipv6' : 'ipv4',
      neighbours: new Map(onLink.map((neighbour) => [neighbour.address, neighbour])),
      fdb: await host.tunnelEndpoints(link.name),
    };
  });
  const main = routes.filter(({ table }) => table === 'main').reverse();
  return { subnets, routes: new Map(main.map((route) => [route.dst, route])), vxlans: await Promise.all(vxlans) };
});

/** `remote` and `mac` are the peer's, where its Node tells them. */
function vxlanGap(paths: FlannelPaths, vxlan: Vxlan, subnet: string, remote?: string, mac?: string): Gap[] {
  const [device, gateway, route] = [vxlan.link.name, addressOf(subnet), paths.routes.get(subnet)];
  const neighbour = vxlan.neighbours.get(route?.hops[0]?.gateway ?? gateway)?.mac;
  const candidates = vxlan.fdb.filter((entry) => entry.remote === remote);
  const wanted = mac ?? neighbour ?? (candidates.length === 1 ? candidates[0]?.mac : undefined);
  const entry = vxlan.fdb.find((it) => it.mac === wanted);
  const faults = [
    !route && 'no route',
    route && route.hops[0]?.device !== device && `its route is ${routeText(route)}`,
    neighbour === undefined && 'no neighbour entry',
    neighbour !== undefined && neighbour !== wanted && `its neighbour entry has ${neighbour}, not ${wanted ?? ''}`,
    !entry && wanted !== undefined && 'no FDB entry',
    entry && remote !== undefined && entry.remote !== remote && `its FDB entry leads to ${entry.remote}, not ${remote}`,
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

/** The links of the backends that route the cluster's whole range at once. */
const wholeRange: Record<string, RegExp> = { wireguard: /^flannel-wg/, udp: /^flannel0$/ };

function subnetGap(paths: FlannelPaths, node: ApiNode, subnet: string): Gap[] {
  const family = familyOf(subnet);
  const annotation = (name: string): string => node.annotations[`flannel.alpha.coreos.com/${name}`] ?? '';
  const [backend, publicIp] = [annotation('backend-type'), annotation(family === 'ipv4' ? 'public-ip' : 'public-ipv6')];
  // flanneld has not registered there, which is that node's fault.
  if (!isAddress(publicIp)) return [];
  const [remote, route] = [canonical(publicIp), paths.routes.get(subnet)];
  // host-gw and ipip route straight to the node, as does VXLAN with DirectRouting.
  if (route?.hops[0]?.gateway === remote) return [];

  const vxlan = paths.vxlans.find((it) => it.family === family);
  if (backend === 'vxlan') {
    if (vxlan) return vxlanGap(paths, vxlan, subnet, remote, node.vtepMacs[family]);
    return [{ subnet, faults: ["flannel's VXLAN link is gone"], commands: [] }];
  }
  const pattern = wholeRange[backend];
  if (pattern) {
    const covering = [...paths.routes.values()].filter(({ dst }) => contains(dst, subnet));
    return covering.some(({ hops }) => pattern.test(hops[0]?.device ?? ''))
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
      ({ dst, hops: [hop] }) =>
        hop?.device === vxlan.link.name && hop.gateway !== undefined && prefixOf(dst) < bitsOf(vxlan.family),
    );
    const gateways = new Set(routed.map(({ hops }) => hops[0]?.gateway));
    const unrouted = [...vxlan.neighbours.values()]
      .filter(({ address, states }) => states.includes('PERMANENT') && !gateways.has(address))
      .flatMap(({ address }) => (own === undefined ? [] : [`${address}/${prefixOf(own)}`]))
      .filter((subnet) => !paths.routes.has(subnet));
    return [...routed.map(({ dst }) => dst), ...unrouted].flatMap((subnet) => vxlanGap(paths, vxlan, subnet));
  });
}
