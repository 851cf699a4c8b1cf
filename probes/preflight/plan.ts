import { bitsOf, contains, familyOf, networkOf } from '../address.ts';
import type { Facts } from '../facts.ts';
import type { FlowKind } from '../flows/flow.ts';
import { surroundings } from '../flows/surroundings.ts';
import { listeners } from '../node/basics.ts';
import { nodeName } from '../node/cluster.ts';
import { distribution } from '../node/installation.ts';
import { kubeletSettings } from '../node/kubelet/settings.ts';
import { type PodNetwork, podNetwork, type Tunnel } from '../node/pods/network.ts';
import { podRanges } from '../node/pods/ranges.ts';
import { apiServerAddresses } from '../node/services/core.ts';

export interface Port {
  protocol: 'tcp' | 'udp';
  port: number;
  user: string;
  /** The flow by which other machines call it, if they do. */
  called?: FlowKind;
}

/** The node that the machine is to become. */
export interface Plan extends Pick<PodNetwork, 'cni' | 'dataplane' | 'cloudAddresses' | 'bridgeName' | 'tunnels'> {
  /** The node that it is taken from. Without one, all of it is assumed. */
  like?: string;
  podRanges: string[];
  serviceRanges: string[];
  apiServers: { address: string; port: number }[];
  peers: string[];
  ports: Port[];
  /** The kubelet's `resolvConf`. */
  resolvConf?: string;
}

const kubeletPort = (port: number, called?: FlowKind): Port => ({ protocol: 'tcp', port, user: 'the kubelet', called });
const healthPorts: Port[] = [
  kubeletPort(10248),
  { protocol: 'tcp', port: 10249, user: 'kube-proxy' },
  { protocol: 'tcp', port: 10256, user: 'kube-proxy' },
];
const bgpPort: Port = { protocol: 'tcp', port: 179, user: 'BGP', called: 'bgp' };

const tunnelPorts = (tunnels: Tunnel[]): Port[] =>
  tunnels.flatMap(({ port, link }) => (port === undefined ? [] : { protocol: 'udp', port, user: link.name }));

const flannelTunnel: Tunnel = {
  link: { name: 'flannel.1', index: 0, up: true, carrier: true, mtu: 1450, addresses: [] },
  ...{ kind: 'vxlan', protocol: 'udp', port: 8472, family: 'ipv4', overhead: 50 },
};

/** kubeadm's defaults, with flannel's. */
export const usualPlan: Plan = {
  ...{ cni: 'flannel', dataplane: 'netfilter', cloudAddresses: false, bridgeName: 'cni0', tunnels: [flannelTunnel] },
  ...{ podRanges: ['10.244.0.0/16'], serviceRanges: ['10.96.0.0/12'], apiServers: [], peers: [] },
  ports: [kubeletPort(10250, 'kubelet'), ...healthPorts, ...tunnelPorts([flannelTunnel])],
};

/** `facts` are those of a node in the cluster. */
export async function planLike(facts: Facts): Promise<Plan> {
  const kubelet = await facts.get(kubeletSettings);
  const [network, families, services, open] = await Promise.all([
    facts.get(podNetwork),
    facts.get(surroundings),
    facts.get(apiServerAddresses),
    facts.get(listeners),
  ]);
  const { cni, dataplane, cloudAddresses, bridgeName, tunnels } = network;
  const widest = (range: string): string => {
    const wider = families.find(({ family }) => family === familyOf(range))?.podRangeOf(range.replace(/\/.*/, ''));
    return wider !== undefined && contains(wider, range) ? wider : range;
  };
  const listens = ({ protocol, port }: Port): boolean =>
    open.some((it) => it.protocol === protocol && it.port === port);
  return {
    ...{ like: await facts.get(nodeName), cni, dataplane, cloudAddresses, bridgeName, tunnels },
    podRanges: [...new Set((await facts.get(podRanges)).map(widest))],
    // No node is told the Service range. It starts at the API server's Service, and is hardly ever smaller than this.
    serviceRanges: services.map(({ address }) => networkOf(`${address}/${bitsOf(familyOf(address)) - 8}`)),
    apiServers: families.flatMap(({ apiServers }) => apiServers),
    peers: families.flatMap(({ node, peers }) => [node.address, ...peers]),
    ports: [
      kubeletPort(kubelet.port.value, (await facts.get(distribution)).tunnel ? undefined : 'kubelet'),
      ...[...healthPorts, bgpPort].filter(listens),
      ...tunnelPorts(tunnels),
    ],
    resolvConf: kubelet.settingsKnown ? kubelet.resolvConf.value : undefined,
  };
}

export function describePlan({
  like,
  cni = 'an unknown pod network',
  tunnels,
  podRanges,
  serviceRanges,
}: Plan): string {
  const over = tunnels.map(({ kind, port }) => ` over ${kind}${port === undefined ? '' : ` on ${port}/udp`}`);
  const ranges = (list: string[]): string => list.join(' and ') || 'an unknown range';
  const what = `${cni}${over.join(' and')}, pods in ${ranges(podRanges)} and Services in ${ranges(serviceRanges)}`;
  return like === undefined
    ? `judged as a future worker node, assuming kubeadm with ${what}. --like SNAPSHOT takes these from a real node`
    : `judged as a future worker node like ${like}, with ${what}`;
}
