import { contains, isCidr } from '../../address.ts';
import type { CniConfig, CniPlugin } from '../../host/cni/config.ts';
import type { Link } from '../../host/net/links.ts';

/** What carries pods' packets. `direct` pods (macvlan, SR-IOV) bypass the node's own stack. */
export type Dataplane = 'netfilter' | 'ebpf' | 'ovs' | 'direct';

/** The daemon that a network runs on every node, and the signs of it. */
export interface Agent {
  name: string;
  programs: string[];
  pods: RegExp;
  /** It makes one of these files when it starts. */
  files?: string[];
  /** Running pods lose their network without it, or new pods get none. */
  essential?: boolean;
}

export interface Network {
  name: string;
  /** The first plugin of its config. */
  type: string;
  /** Tells it from other users of a standard plugin. */
  matches?: (config: CniConfig, plugin: CniPlugin) => boolean;
  agent?: Agent;
  dataplane?: Dataplane;
  /** Pods' addresses are the cloud network's own. */
  cloudAddresses?: boolean;
  /** Links that only this network makes. */
  links?: RegExp;
  /** Its pod bridge, where the config does not name one. */
  bridge?: string;
  vethPrefix?: string;
}

export const multusDaemon: Agent = {
  name: 'multus-daemon',
  programs: ['multus-daemon'],
  pods: /multus/,
  essential: true,
};

export const calicoNode: Agent = {
  name: 'calico-node',
  programs: ['calico-node', 'calico'],
  pods: /(calico-node|canal)-/,
  essential: true,
};

export const networks: Network[] = [
  {
    name: 'cilium',
    type: 'cilium-cni',
    agent: {
      name: 'cilium-agent',
      programs: ['cilium-agent'],
      pods: /^(cilium|anetd)-\w+$/,
      files: ['/run/cilium/cilium.sock', '/var/run/cilium/cilium.sock'],
      essential: true,
    },
    dataplane: 'ebpf',
    links: /^cilium_host$/,
    vethPrefix: 'lxc',
  },
  {
    name: 'calico',
    type: 'calico',
    agent: calicoNode,
    links: /^cali[0-9a-f]+$|\.calico$/,
    vethPrefix: 'cali',
  },
  {
    name: 'flannel',
    type: 'flannel',
    agent: { name: 'flanneld', programs: ['flanneld'], pods: /flannel/ },
    links: /^flannel[.\d-]/,
  },
  {
    name: 'weave',
    type: 'weave-net',
    agent: { name: 'weaver', programs: ['weaver'], pods: /^weave-net-/, essential: true },
    links: /^weave$/,
    bridge: 'weave',
  },
  {
    name: 'aws',
    type: 'aws-cni',
    agent: {
      name: 'aws-node',
      programs: ['aws-k8s-agent', 'ipamd'],
      pods: /^aws-node-\w+$/,
      files: ['/run/aws-node', '/var/run/aws-node'],
      essential: true,
    },
    cloudAddresses: true,
    vethPrefix: 'eni',
  },
  { name: 'azure', type: 'azure-vnet', cloudAddresses: true, vethPrefix: 'azv' },
  {
    name: 'antrea',
    type: 'antrea',
    agent: { name: 'antrea-agent', programs: ['antrea-agent'], pods: /^antrea-agent-/, essential: true },
    dataplane: 'ovs',
    links: /^antrea-gw0$/,
  },
  {
    name: 'ovn',
    type: 'ovn-k8s-cni-overlay',
    agent: { name: 'ovnkube', programs: ['ovnkube'], pods: /^ovnkube-/, essential: true },
    dataplane: 'ovs',
    links: /^ovn-k8s-mp0$/,
  },
  {
    name: 'kube-ovn',
    type: 'kube-ovn',
    agent: { name: 'kube-ovn-cni', programs: ['kube-ovn-daemon'], pods: /^kube-ovn-cni-/, essential: true },
    dataplane: 'ovs',
    links: /^ovn0$/,
  },
  { name: 'openshift-sdn', type: 'openshift-sdn', dataplane: 'ovs' },
  {
    name: 'kube-router',
    type: 'bridge',
    matches: (_, plugin) => plugin.bridge === 'kube-bridge',
    agent: { name: 'kube-router', programs: ['kube-router'], pods: /^kube-router-/ },
    links: /^kube-bridge$/,
    bridge: 'kube-bridge',
  },
  {
    name: 'kindnet',
    type: 'ptp',
    matches: (config) => config.name === 'kindnet',
    agent: { name: 'kindnetd', programs: ['kindnetd'], pods: /^kindnet-/ },
  },
  { name: 'bridge', type: 'bridge', links: /^(cni|cbr)0$/ },
  { name: 'ptp', type: 'ptp' },
  ...['macvlan', 'ipvlan', 'vlan', 'host-device', 'sriov'].map((type): Network => ({
    name: type,
    type,
    dataplane: 'direct',
  })),
];

/** Plugins that only adjust an interface that an earlier one made. */
const chained = ['loopback', 'portmap', 'bandwidth', 'tuning', 'firewall', 'sbr', 'vrf', 'istio-cni', 'linkerd-cni'];

/** The network whose plugin gives pods their interface. One that is not in the table goes by that plugin's name. */
export function networkOfConfig(config: CniConfig): { network: Network; plugin: CniPlugin } | undefined {
  const plugin = config.plugins.find(({ type }) => !chained.includes(type));
  if (!plugin) return undefined;
  const known = networks.find(({ type, matches }) => type === plugin.type && (matches?.(config, plugin) ?? true));
  return { network: known ?? { name: plugin.type, type: plugin.type }, plugin };
}

/** The networks that podman, CRI-O, containerd and nerdctl install for containers on a single machine. */
export const stockNetworks = ['podman', 'crio', 'crio-bridge', 'containerd-net', 'bridge'];
const stockRanges = ['10.88.0.0/15', '10.85.0.0/16', '10.4.0.0/24'];

export const isStockAddress = (address: string): boolean => stockRanges.some((range) => contains(range, address));

/** A stock config that was given a range of its own is a choice. */
export function isStock(name: string, plugin: CniPlugin): boolean {
  const ranges = plugin.ipam?.rangeSets.flat() ?? [];
  return stockNetworks.includes(name) && ranges.some(({ subnet }) => isCidr(subnet) && isStockAddress(subnet));
}

export const isPodLink = ({ kind }: Link): boolean => kind === 'veth' || kind === 'netkit';

export const subnetFileOf = (plugin: CniPlugin): string => plugin.flannel?.subnetFile ?? '/run/flannel/subnet.env';
export const nodenameFileOf = (plugin: CniPlugin): string => plugin.calico?.nodenameFile ?? '/var/lib/calico/nodename';
