import type { Packet } from '../packet/packet.ts';
import type { Branch, Doubt } from '../packet/trace/branch.ts';
import type { Connection, Direction, Hop, PathCause } from './connection.ts';
import { type Pod, podLabel, type Site, type Space } from './space.ts';

export interface NamedSite extends Site {
  name: string;
}

/** A node's own namespace, or that of one of its pods. */
export interface Place {
  node: NamedSite;
  pod?: Pod;
}

/** A place that can be read. */
export interface Stop extends Place {
  space: Space;
}

/** A cause as it is found, before it is known which connection it stops. */
export interface Fault extends Pick<
  PathCause,
  'kind' | 'check' | 'subject' | 'summary' | 'evidence' | 'remedy' | 'explainedBy'
> {
  /** Works out the remedy, where that is too costly to do for every branch. */
  refine?: () => Promise<Partial<Fault>>;
}

/** A limit on a packet's size. */
export interface Narrowing {
  /** `routed`: a larger packet is refused with an ICMP error, or fragmented. `wire`: it is lost without a word. */
  kind: 'routed' | 'wire';
  /** For the pod's own packet, so less the headers of a tunnel. */
  mtu: number;
  link: string;
  at: Place;
  direction: Direction;
}

/** One way of a connection so far. */
export interface Way {
  connection: Connection;
  nodes: NamedSite[];
  direction: Direction;
  hops: Hop[];
  /** The request's branch in each namespace, from which conntrack knows the reply. */
  requests: { stop: Stop; branch: Branch }[];
  doubts: Doubt[];
  unseen: string[];
  /** An end, or something that decides, was not seen. So nothing can show that it works. */
  blind: boolean;
  /** A part of the request's way was left out, so nothing is known of the conntrack entries that its reply needs. */
  oneWay?: boolean;
  narrowings: Narrowing[];
}

/** Where a packet is after it has crossed a link. */
export type Passage = { way: Way } & (
  | { into: Stop; packet: Packet }
  | { fault: Fault; at: Place }
  /** It has gone where nothing at hand can see it. `lost`: not even its reply can be followed. */
  | { beyond: 'answers' | 'lost' }
);

export function newWay(nodes: NamedSite[], connection: Connection): Way {
  const nothing = { hops: [], requests: [], doubts: [], unseen: [], narrowings: [] };
  return { ...nothing, connection, nodes, direction: 'request', blind: false };
}

export const stopOf = (node: NamedSite): Stop => ({ node, space: node.space });

export const placeName = ({ node, pod }: Place): string => (pod ? `pod ${podLabel(pod)}` : `node ${node.name}`);

export const unseeing = (way: Way, what: string, blind = true): Way => ({
  ...way,
  unseen: [...way.unseen, what],
  blind: way.blind || blind,
});

export const narrowed = (way: Way, ...more: Omit<Narrowing, 'direction'>[]): Way => ({
  ...way,
  narrowings: [...way.narrowings, ...more.map((it) => ({ ...it, direction: way.direction }))],
});

/** Adds a branch in one namespace. */
export function through(way: Way, at: Place, { steps, sent, packet, doubts }: Branch, tunnel?: string): Way {
  const links = { in: sent.inPort ?? sent.in, out: packet.outPort ?? packet.out };
  const hop = { place: placeName(at), node: at.node.name, direction: way.direction, steps, tunnel, ...links };
  return { ...way, hops: [...way.hops, hop], doubts: [...way.doubts, ...doubts] };
}

/** The packet as the next namespace gets it: without the links and the mark of this one. */
export const carried = ({ src, dst, protocol, sport, dport }: Packet): Packet => ({ src, dst, protocol, sport, dport });

/** The neighbour to which a packet that leaves is sent. */
export function nextHopOf({ route, packet }: Pick<Branch, 'route' | 'packet'>): string {
  return route?.hops.find(({ device }) => device === packet.out)?.gateway ?? packet.dst;
}
