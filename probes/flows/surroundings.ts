import {
  addressAt,
  addressOf,
  bitsOf,
  canonical,
  contains,
  families,
  type Family,
  familyOf,
  isAddress,
  isLoopback,
  networkOf,
  spanOf,
} from '../address.ts';
import { defineFact, type Facts } from '../facts.ts';
import type { Host } from '../host/host.ts';
import type { Link } from '../host/net/links.ts';
import { namedAddresses, remoteApiServer } from '../node/addresses.ts';
import { links } from '../node/basics.ts';
import { nodePage } from '../node/cluster.ts';
import { kubeletSettings } from '../node/kubelet/settings.ts';
import { packetModel } from '../node/packet-model.ts';
import { type LocalPod, type PodNetwork, podNetwork, type RemoteSubnet, type Tunnel } from '../node/pods/network.ts';
import { podRangeFinder, proxyRanges } from '../node/pods/ranges.ts';
import { otherNodes } from '../node/pods/remotes.ts';
import { apiServerAddresses, clusterDnsAddresses } from '../node/services/core.ts';
import { isServiceLink } from '../packet/ipvs.ts';
import { routeTo } from '../packet/route/query.ts';
import type { End } from './flow.ts';

/** The addresses of one family between which the node's flows run. */
export interface Surroundings {
  family: Family;
  node: End;
  /** The network that the node's address is on. */
  lan: string;
  /** Every address of the node's own. */
  local: Set<string>;
  /** The API servers, with their ports. */
  apiServers: { address: string; port: number; observed: boolean }[];
  /** The addresses of the other nodes. */
  peers: string[];
  /** The tunnels whose outer packets are of this family, each with its other ends. */
  tunnels: (Tunnel & { peers: string[] })[];
  /** The range of the pods that an address is one of. */
  podRangeOf(address: string): string | undefined;
  /** The range of the Services, for an address that IPVS serves. */
  serviceRangeOf?(address: string): string;
  /** The pods to try, the best first. */
  pods: End[];
  /** A pod on another node, for each way that leads to one. */
  remotePods: End[];
  /** An address elsewhere, with the interface that its packets arrive on. */
  locate(name: string, address: string, observed: boolean): Promise<End>;
}

/** A documentation address, which stands for any address outside the cluster. */
export const outsideAddress = (family: Family): string => (family === 'ipv4' ? '198.51.100.1' : '2001:db8::1');

const unique = (addresses: string[], family: Family): string[] => [
  ...new Set(
    addresses
      .filter(isAddress)
      .map(canonical)
      .filter((address) => familyOf(address) === family),
  ),
];

const holderOf = (all: Link[], address: string | undefined): Link | undefined =>
  all.find(({ addresses }) => addresses.some(({ cidr }) => addressOf(cidr) === address));

/**
 * No node is told the Services' range. This is the widest that Kubernetes allows, narrowed until it holds no other
 * address of the node's. A rule in INPUT for that range therefore opens nothing but Services.
 */
function serviceRangeOf(all: Link[], address: string): string {
  const others = all.filter((link) => !isServiceLink(link)).flatMap(({ addresses }) => addresses);
  const bits = bitsOf(familyOf(address));
  const ranges = Array.from({ length: 20 }, (_, index) => networkOf(`${address}/${bits - 20 + index}`));
  return ranges.find((range) => !others.some(({ cidr }) => contains(range, addressOf(cidr)))) ?? address;
}

/** The pods whose packets this node's rules and routes decide. */
export function traceablePods({ pods, plugins }: PodNetwork): LocalPod[] {
  return pods.filter(
    ({ observed, device }) =>
      // The `firewall` plugin adds rules for each pod, which an assumed one would lack.
      (observed || !plugins.includes('firewall')) &&
      // A pod with an AWS security group of its own meets even its node by way of the cloud's network.
      !/^vlan[0-9a-f]{11}$/.test(device),
  );
}

async function readApiServers(facts: Facts, family: Family): Promise<Surroundings['apiServers']> {
  const endpoints = (await facts.get(apiServerAddresses)).flatMap((service) => service.endpoints);
  // The kubelet's URL may name a load balancer, from which no connection ever comes.
  if (endpoints.length === 0)
    endpoints.push(...(await remoteApiServer(facts)).map((it) => ({ ...it, origin: 'kubelet' as const })));
  return endpoints
    .filter(({ address }) => familyOf(address) === family)
    .map(({ address, port, origin }) => ({ address: canonical(address), port, observed: origin !== 'kubelet' }));
}

/** Returns the address that is named as the node's. Without one, it returns the source of its route, as the kubelet does. */
async function readNodeAddress(
  facts: Facts,
  family: Family,
  toward: string[],
  network: PodNetwork,
): Promise<End | undefined> {
  const [all, model, named] = await Promise.all([facts.get(links), facts.get(packetModel), facts.get(namedAddresses)]);
  const address = named.find((it) => familyOf(it.address) === family && holderOf(all, it.address))?.address;
  if (address !== undefined) return { name: 'node', address, observed: true };

  const podDevices = new Set([network.bridgeName, ...network.pods.map(({ device }) => device)]);
  const usable = all
    .filter((link) => link.up && !link.tunnel && !podDevices.has(link.name) && !isServiceLink(link))
    .flatMap(({ addresses }) => addresses.filter(({ scope }) => scope === 'global').map(({ cidr }) => addressOf(cidr)));
  const outside = outsideAddress(family);
  const sources = await Promise.all([...toward, outside].map(async (dst) => (await routeTo(model, { dst })).src ?? ''));
  const [guess] = unique([...sources.filter((src) => usable.includes(src)), ...usable], family);
  return guess === undefined ? undefined : { name: 'node', address: guess, observed: false };
}

async function readPeers(facts: Facts, { remotes }: PodNetwork): Promise<string[]> {
  if (!(await facts.ifKnown(nodePage))) return remotes.flatMap(({ node }) => node ?? []);
  return (await otherNodes(facts)).flatMap(({ internalIps }) => internalIps);
}

/** A tunnel may run over another network than the nodes' own addresses, so these are only the last resort. */
async function readTunnelPeers(
  host: Host,
  { remotes }: PodNetwork,
  { link, kind }: Tunnel,
  peers: string[],
): Promise<string[]> {
  const routed = remotes.filter(({ observed, node }) => observed && node !== undefined);
  if (routed.length > 0) return routed.flatMap(({ device, node = '' }) => (device === link.name ? node : []));
  const entries = kind === 'vxlan' ? await host.tunnelEndpoints(link.name).catch(() => []) : [];
  return entries.length > 0 ? entries.map(({ remote }) => remote) : peers;
}

/** The cluster DNS's endpoints are the only remote pods that a node can see. */
function remotePod({ subnet, device }: RemoteSubnet, endpoints: string[]): End {
  const seen = endpoints.find((address) => contains(subnet, address));
  const { first, last } = spanOf(subnet);
  const address = seen ?? addressAt(subnet, last - first > 2n ? 2 : 0);
  return { name: 'pod on another node', address, observed: seen !== undefined, device };
}

async function readFamily(host: Host, facts: Facts, family: Family): Promise<Surroundings[]> {
  const [all, network, model] = await Promise.all([facts.get(links), facts.get(podNetwork), facts.get(packetModel)]);
  const inFamily = (address: string): boolean => familyOf(address) === family;
  const apiServers = await readApiServers(facts, family);
  const local = new Set(all.flatMap(({ addresses }) => addresses.map(({ cidr }) => addressOf(cidr))));
  const pods = traceablePods(network).filter(({ address }) => inFamily(address) && !local.has(address));
  // IPv6 addresses are on most machines, whether or not the cluster uses them.
  const asked = facts.settings.flows?.some(({ from, to }) => unique([from, to], family).length > 0);
  const named = unique([facts.settings.nodeIp ?? '', ...(await facts.get(kubeletSettings)).nodeIps], family);
  const used = asked === true || network.tunnels.some((tunnel) => tunnel.family === family);
  if (family === 'ipv6' && !used && apiServers.length + pods.length + named.length === 0) return [];

  const node = await readNodeAddress(facts, family, apiServers.map(({ address }) => address).slice(0, 1), network);
  const uplink = holderOf(all, node?.address);
  if (!node || !uplink) return [];
  const lan = networkOf(uplink.addresses.find(({ cidr }) => addressOf(cidr) === node.address)?.cidr ?? node.address);

  async function locate(name: string, address: string, observed: boolean): Promise<End> {
    if (local.has(address) || isLoopback(address)) return { name, address, observed };
    const { device } = await routeTo(model, { dst: address });
    // A route that leads nowhere, such as an idle docker0's, does not change where the packets come in.
    const leads = all.some((link) => link.name === device && link.carrier);
    return { name, address, observed, device: leads ? device : uplink?.name };
  }

  const dns = (await facts.get(clusterDnsAddresses)).flatMap(({ endpoints }) =>
    endpoints.map(({ address }) => address),
  );
  const others = (addresses: string[]): string[] => unique(addresses, family).filter((address) => !local.has(address));
  const peers = others(await readPeers(facts, network));
  const tunnels = network.tunnels
    .filter((tunnel) => tunnel.family === family)
    .map(async (tunnel) => ({ ...tunnel, peers: others(await readTunnelPeers(host, network, tunnel, peers)) }));
  const remotes = network.remotes.filter(({ subnet }) => inFamily(subnet));
  const ways = remotes.filter(({ device }, index) => remotes.findIndex((it) => it.device === device) === index);
  const remotePods = ways.map(async (remote) => {
    const pod = remotePod(remote, dns);
    return pod.device === undefined ? locate(pod.name, pod.address, pod.observed) : pod;
  });
  return [
    {
      family,
      node,
      lan,
      local,
      apiServers,
      podRangeOf: podRangeFinder(network, await facts.get(proxyRanges), lan),
      serviceRangeOf: (address) => serviceRangeOf(all, address),
      peers,
      tunnels: await Promise.all(tunnels),
      pods: pods.map(({ address, observed, device, port }) => ({
        name: 'pod',
        address,
        observed,
        device,
        bridgePort: port,
      })),
      remotePods: await Promise.all(remotePods),
      locate,
    },
  ];
}

/** One for each family that the cluster uses on this node. It needs no API server. */
export const surroundings = defineFact(async (host, facts): Promise<Surroundings[]> => {
  await facts.get(kubeletSettings);
  return (await Promise.all(families.map((family) => readFamily(host, facts, family)))).flat();
});
