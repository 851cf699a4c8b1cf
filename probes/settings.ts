/** A connection that the operator needs, traced like the built-in flows. */
export interface OwnFlow {
  name: string;
  /** `pod`, `node`, or the address of a machine elsewhere. */
  from: string;
  /** `pod`, `node`, or an address. */
  to: string;
  protocol: 'tcp' | 'udp';
  port: number;
}

/** What the operator told the agent about this node. */
export interface Settings {
  nodeName?: string;
  nodeIp?: string;
  /** The agent has no right to the container runtime's socket, so checks that need it are skipped. */
  withoutRuntime?: boolean;
  flows?: OwnFlow[];
}
