// The cluster's objects, cut down to what explains a connection.

export type Labels = Record<string, string>;

export interface Named {
  namespace: string;
  name: string;
}
export const fullName = ({ namespace, name }: Named): string => `${namespace}/${name}`;

export interface Port {
  name?: string;
  port: number;
  protocol: string;
}

export interface Pod extends Named {
  /** Missing until it is scheduled. */
  node?: string;
  addresses: string[];
  hostNetwork: boolean;
  /** Missing when only a node tells of the pod. */
  labels?: Labels;
  ports: Port[];
  /** It has ended or has not started, so that it has no network. */
  idle: boolean;
  /** Why it is not ready. */
  unready?: string;
  /** The port of the readiness probe that it does not pass. */
  probePort?: number;
}

export interface ServicePort extends Port {
  targetPort?: number | string;
  nodePort?: number;
}

export interface Service extends Named {
  /** Empty for a headless Service, and for one of the type ExternalName. */
  clusterIps: string[];
  /** Those of its load balancer, and its externalIPs. */
  outerIps: string[];
  externalName?: string;
  ports: ServicePort[];
  selector?: Labels;
  localInside: boolean;
  localOutside: boolean;
  /** Its pods get connections whether they are ready or not. */
  servesUnready?: boolean;
  /** The node whose rules tell of it, when its object cannot be read. */
  seenOn?: string;
}

export const serviceText = (service: Service): string =>
  `Service ${service.namespace ? fullName(service) : service.name}`;
export const portText = ({ name, port, protocol }: ServicePort): string =>
  `${port}/${protocol}${name ? ` (${name})` : ''}`;

export interface Endpoint {
  address: string;
  port: number;
  /** The name of the Service's port. */
  portName?: string;
  node?: string;
  /** An EndpointSlice only names it. */
  pod?: Named | Pod;
  /** kube-proxy sends to a pod that is ending only when no other is ready. */
  state: 'ready' | 'ending' | 'unready';
}

export interface Node {
  name: string;
  addresses: string[];
}
