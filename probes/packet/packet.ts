export const hooks = ['ingress', 'prerouting', 'input', 'forward', 'output', 'postrouting'] as const;
export type Hook = (typeof hooks)[number];

export interface Endpoint {
  address: string;
  port?: number;
}

/** The first packet of a connection: a SYN for TCP, an echo request for ICMP. */
export interface Packet {
  src: string;
  dst: string;
  /** `tcp`, `udp`, `sctp`, `icmp`, `ipip`, `esp`, `gre`…, or a number as text. */
  protocol: string;
  /** An ephemeral port when left out. */
  sport?: number;
  /** Unknown when left out. */
  dport?: number;
  /** The interface that it arrives on: a bridge, or one of its ports. Without it, the node sends the packet. */
  in?: string;
  /** The port of the bridge `in` that it arrives on. Unknown when left out. */
  inPort?: string;
  /** The interface that it leaves by. Given only to a model without routes. */
  out?: string;
  /** The port that it leaves by, should it be bridged. Unknown when left out. */
  outPort?: string;
  /** On a bridge: its frame is addressed to another port and not to the node. When left out, the node's routes tell. */
  direct?: boolean;
  /** The mark that it starts with, as a tunnel hands one on. */
  mark?: number;
}

export interface Rewrite {
  kind: 'dnat' | 'snat';
  /** The rule that did it. */
  rule: { target?: string; dnat: Endpoint[] };
  to: Endpoint;
}

/** An element of an nftables set or map, as nft's JSON has it, and in nft's syntax. */
export interface SetElement {
  key: unknown;
  value?: unknown;
  /** `['10.96.0.1', 'tcp', '443']` */
  keyParts: string[];
  /** `goto service-…`, `drop`, `10.0.0.1 . 80` */
  valueText?: string;
  comment?: string;
}
