import type { Evidence } from '../finding.ts';
import type { PodNetwork } from '../node/pods/network.ts';
import type { RemoteSubnet } from '../node/pods/remotes.ts';
import type { Rule } from '../packet/rule.ts';
import type { Branch } from '../packet/trace/branch.ts';
import { rangeFinder } from '../range-finder.ts';

interface Purpose {
  /** Completes "… stops". */
  harm: string;
  /** The cluster still works without it, but not fully. */
  minor?: boolean;
  /** Many clusters close it on purpose, so its loss alone is no fault. A remedy still covers it. */
  optional?: boolean;
}

/** Every kind of flow, the one whose loss does the most harm first. */
export const purposes = {
  'pod-api': { harm: 'pods from reaching the API server' },
  tunnel: { harm: "the pod network's tunnel between nodes" },
  'api-server': { harm: 'other nodes from reaching the API server' },
  dns: { harm: 'pods from reaching the cluster DNS' },
  bgp: { harm: 'other nodes from opening BGP sessions' },
  'to-remote-pod': { harm: 'pods from reaching pods on other nodes' },
  'from-remote-pod': { harm: 'pods on other nodes from reaching pods here' },
  probe: { harm: "the kubelet's probes from reaching pods" },
  typha: { harm: 'other nodes from reaching Typha' },
  kubelet: { harm: 'the control plane from reaching the kubelet' },
  'node-api': { harm: 'the node from reaching the kubernetes Service' },
  'node-service': { harm: 'the node from reaching Services whose pods are on other nodes' },
  loopback: { harm: "pods from reaching a port that is redirected to the node's loopback" },
  own: { harm: 'a flow that the configuration lists' },
  'dns-tcp': { harm: 'pods from getting large answers from the cluster DNS', minor: true },
  metrics: { harm: 'metrics-server from reaching the kubelet', minor: true },
  'singled-out': { harm: 'the traffic of one pod that it names', minor: true },
  egress: { harm: 'pods from reaching the outside', optional: true },
  'node-port': { harm: 'other machines from reaching NodePorts', optional: true },
  relayed: { harm: "other nodes from passing NodePorts' connections on to pods here", optional: true },
  'host-port': { harm: 'other machines from reaching hostPorts', optional: true },
  agent: { harm: "`nodenet cluster` from reaching this node's agent", optional: true },
} satisfies Record<string, Purpose>;

export type FlowKind = keyof typeof purposes;

export function purposeOf(kind: FlowKind): Purpose {
  return purposes[kind];
}

export const isOptional = ({ kind }: Flow): boolean => purposeOf(kind).optional === true;

/** Stands for any port of a pod: unprivileged, and not one that a firewall is likely to single out. */
export const ANY_PORT = 24680;

export interface End {
  /** `pod`, `node`, `control plane` and so on. */
  name: string;
  address: string;
  /** The address was seen in use. Otherwise it is assumed. */
  observed: boolean;
  /** The interface behind which it lies. The node itself and a Service have none. */
  device?: string;
  /** Its port on the bridge `device`. */
  bridgePort?: string;
  /**
   * A Service's address, which must be translated: by rules, or by `ipvs`. `missing`: kube-proxy has no rule for it.
   * `opaque`: IPVS takes it, and cannot be followed.
   */
  service?: 'translated' | 'missing' | 'ipvs' | 'opaque';
  /** The address stands for any address outside the cluster. No packet is ever sent to it. */
  anywhere?: boolean;
}

/** A connection that the node must carry. */
export interface Flow {
  kind: FlowKind;
  from: End;
  to: End;
  protocol: 'tcp' | 'udp' | 'ipip';
  port?: number;
  /** For outer packets: the tunnel's interface. */
  tunnel?: string;
  /** For an outer packet: the mark that it has from the packet in it. */
  mark?: number;
  /** Nothing names the caller, so `from` is just some machine nearby. */
  anySource?: boolean;
  /** Nothing on the node shows that it is meant to work, so a remedy for other flows does not open it. */
  maybeClosed?: boolean;
}

/** What ended a packet. Its kind picks the one check that reports it. */
export interface FlowCause extends Evidence {
  kind:
    | 'rule'
    | 'policy'
    | 'sysctl'
    | 'route'
    | 'wrong-interface'
    | 'untranslated'
    | 'proxy'
    | 'detached'
    | 'unrouted'
    | 'masquerade'
    | 'ipvs-source';
  /** Names the cause, with no position or counter. */
  subject: string;
  /** The rule that decided, if one did. */
  rule?: Rule;
  /** The path below /proc/sys. */
  sysctl?: string;
  /** Where the packet was going, after NAT. */
  destination: string;
  /** The interface that it left by. */
  device?: string;
}

/** One way in which a flow fails. */
export interface Failure {
  flow: Flow;
  cause: FlowCause;
  leg: 'request' | 'reply';
  /** What the caller sees, such as `no route to host`. */
  error: string;
  /** Other endpoints of the same Service, or other pods, are not affected. */
  partial: boolean;
  /** Something else stops the flow first. This cause is next. */
  waiting: boolean;
  request: Branch;
  /** The branch that is lost: the request, or one of its reply's. */
  lost: Branch;
}

/** One cause, with every flow that it breaks. */
export interface Blockage {
  cause: FlowCause;
  failures: Failure[];
}

export interface FlowResult {
  flow: Flow;
  /** `policy`: NetworkPolicy stops it for every pod that was tried, which is no fault. */
  status: 'passes' | 'fails' | 'mixed' | 'unknown' | 'policy';
  /** Why it, or what lies behind its first fault, could not be decided. */
  unknown?: string;
}

/** How a flow fares in one model. */
export interface Judgement extends FlowResult {
  failures: Failure[];
  /** For each round trip that passes, the interfaces that it crosses. */
  crossings: (string | undefined)[][];
}

/** The same flow with each pod that could carry it, the best first. */
export type Choices = Flow[];

/** Where pods are, which tells a right way out from a wrong one. */
export interface Topology {
  network: PodNetwork;
  remoteOf: (address: string) => RemoteSubnet | undefined;
  /** What the pod network is meant to do. */
  expected?: { unrouted: (address: string) => string | undefined; masquerades: (address: string) => boolean };
}

export function topologyOf(network: PodNetwork): Topology {
  return { network, remoteOf: rangeFinder(network.remotes, ({ subnet }) => subnet) };
}
