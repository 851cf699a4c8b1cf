import type { Facts } from '../facts.ts';
import type { Problem } from '../finding.ts';
import type { Host } from '../host/host.ts';
import type { Endpoint } from '../packet/packet.ts';
import type { Step } from '../packet/trace/branch.ts';

/** A node that can be read: live, recorded or remote. */
export interface PathNode {
  name: string;
  host: Host;
  facts: Facts;
}

/** What the caller knows of a pod. The nodes are asked for the rest. */
export interface NamedPod {
  address: string;
  /** namespace/name */
  name?: string;
  node?: string;
}

export type Source =
  /** `netns` is the path of the pod's namespace on its node, where the caller knows it. */
  | ({ kind: 'pod'; netns?: string } & NamedPod)
  /** Without `address`, the node's routes choose it. */
  | { kind: 'node'; node: string; address?: string }
  /** A machine that is neither. Its packet enters at `node`, or else at the node that holds the destination. */
  | { kind: 'outside'; address: string; node?: string };

export interface Connection {
  from: Source;
  /** `service` says that the address is a ClusterIP, which must not leave a node as it is. */
  to: { address: string; port: number; service?: boolean };
  protocol: 'tcp' | 'udp';
  /** The source port, for a connection that was seen. */
  sport?: number;
  /** Pods that the connection may meet, such as a Service's endpoints. */
  pods?: NamedPod[];
}

export type Direction = 'request' | 'reply';

/** A packet's way through one network namespace. */
export interface Hop {
  /** `pod default/web`, `node worker-1`. */
  place: string;
  node: string;
  direction: Direction;
  steps: Step[];
  /** For the outer packet of a tunnel: the tunnel's link. */
  tunnel?: string;
  /** The links by which the packet comes and goes. */
  in?: string;
  out?: string;
  /** The packet is lost here. */
  failed?: boolean;
}

export type CauseKind =
  /** A firewall's rule or chain policy, on a node or in a pod. */
  | 'rule'
  /** A NetworkPolicy engine stops it on purpose. Its remedy has no command. */
  | 'network-policy'
  /** kube-proxy refuses it: the Service has no endpoints, or none on this node. */
  | 'proxy'
  | 'untranslated'
  | 'sysctl'
  | 'route'
  /** A link is down, has no carrier, is not a port of its bridge, or is not known to Calico. */
  | 'link'
  /** A pod lacks its address, or no pod has this one. */
  | 'address'
  | 'neighbour'
  | 'hairpin'
  | 'tunnel'
  /** The connection opens, and its large packets are lost. */
  | 'mtu'
  /** It leaves with a source address that the far side cannot answer. */
  | 'masquerade'
  /** Nothing listens on the port, or only on another address. */
  | 'listener';

export interface PathCause extends Problem {
  /** The id of the check that reports this kind of fault. */
  check: string;
  kind: CauseKind;
  node: string;
  /** As in its hop. */
  place: string;
  /** The fault is inside this pod's namespace: namespace/name, or the address of a pod whose name is not known. */
  pod?: string;
  direction: Direction;
  /** Where the request was going, after NAT. */
  destination: Endpoint;
}

/** One way that the connection can go, such as to one endpoint of a Service. */
export interface Attempt {
  verdict: 'works' | 'fails' | 'unknown';
  /** Where the request was going in the end, after NAT. */
  destination: Endpoint;
  /** The source address that it had there. */
  source: string;
  hops: Hop[];
  cause?: PathCause;
}

export interface Explanation {
  /** `works` needs both ends to be seen, unless one is outside the cluster. `mixed`: endpoints differ. */
  verdict: 'works' | 'fails' | 'mixed' | 'unknown';
  causes: PathCause[];
  /** Those of one attempt, a failing one if there is any. */
  hops: Hop[];
  /** What could not be seen, each as a phrase: `the network between node1 and node2`. */
  unseen: string[];
  /** Nothing that was seen stops it or leaves a doubt. With `unknown`, only the unseen part can be at fault. */
  clear: boolean;
  attempts: Attempt[];
}
