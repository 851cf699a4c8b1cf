import { type Family, fromNumber } from '../address.ts';
import type { Packet, Rewrite } from './packet.ts';

export interface Tuple {
  src: bigint;
  dst: bigint;
  sport: number | undefined;
  dport: number | undefined;
}

/** A packet on its way: all that a rule or a route can depend on. A missing port or mark is unknown. */
export interface PacketState extends Tuple {
  family: Family;
  protocol: number;
  reply: boolean;
  in?: string;
  out?: string;
  /** br_netfilter saw it arrive on a bridge, and then perhaps cross it. */
  bridge?: 'arrived' | 'crossing';
  inPort?: string;
  outPort?: string;
  direct?: boolean;
  /** The node sent it to itself, and it has come back through loopback. */
  looped?: boolean;
  mark: bigint | undefined;
  /** The output hook changed its destination or, in a chain of type route, its mark. This was the mark then. */
  reroute?: { mark: bigint | undefined };
  /** `unseen` is before conntrack's hook, where rules take it for invalid. */
  state: 'unseen' | 'untracked' | 'invalid' | 'new' | 'established';
  ctMark: bigint | undefined;
  /** The connection's first packet before NAT and, for a reply, after it. */
  original: Tuple;
  translated?: Tuple;
  /** The virtual server by which IPVS took the packet or, for a reply, its request. */
  virtual?: Pick<Tuple, 'dst' | 'dport'>;
  rewrites: Rewrite[];
}

// The first name of a number is the one that nodenet prints. The others are /etc/protocols' and the tools'.
const protocols: [number, ...string[]][] = [
  [0, 'all', 'ip', 'hopopt'],
  [1, 'icmp'],
  [2, 'igmp'],
  [4, 'ipip', 'ipencap', 'ipv4'],
  [6, 'tcp'],
  [17, 'udp'],
  [33, 'dccp'],
  [41, 'ipv6'],
  [43, 'ipv6-route'],
  [44, 'ipv6-frag'],
  [46, 'rsvp'],
  [47, 'gre'],
  [50, 'esp', 'ipv6-crypt'],
  [51, 'ah', 'ipv6-auth'],
  [58, 'icmpv6', 'ipv6-icmp', 'icmp6'],
  [59, 'ipv6-nonxt'],
  [60, 'ipv6-opts'],
  [88, 'eigrp'],
  [89, 'ospf', 'ospfigp'],
  [103, 'pim'],
  [108, 'comp', 'ipcomp'],
  [112, 'vrrp', 'carp'],
  [115, 'l2tp'],
  [132, 'sctp'],
  [135, 'mh', 'ipv6-mh', 'mobility-header'],
  [136, 'udplite'],
];
const protocolNumbers = new Map(protocols.flatMap(([number, ...names]) => names.map((name) => [name, number])));

export const TCP = 6;

export function protocolNumber(name: string): number | undefined {
  return /^\d+$/.test(name) && Number(name) < 256 ? Number(name) : protocolNumbers.get(name.toLowerCase());
}

export function protocolName(number: number): string {
  return protocols.find(([known]) => known === number)?.[1] ?? String(number);
}

export function hasPorts(protocol: number): boolean {
  return [TCP, 17, 33, 132, 136].includes(protocol);
}

export function isTracked({ state }: PacketState): boolean {
  return state === 'new' || state === 'established';
}

export function isOnLoopback(packet: PacketState, side: 'src' | 'dst'): boolean {
  return packet.family === 'ipv4' ? packet[side] >> 24n === 127n : packet[side] === 1n;
}

export function reversed({ src, dst, sport, dport }: Tuple): Tuple {
  return { src: dst, dst: src, sport: dport, dport: sport };
}

/** Conntrack's tuple for one direction of the packet's connection. */
export function tupleOf(packet: PacketState, direction: 'original' | 'reply'): Tuple {
  return direction === 'original' ? packet.original : reversed(packet.translated ?? packet);
}

/** Conntrack marks a connection as translated only when the NAT changed something. What IPVS changes does not count. */
export function isTranslated(packet: PacketState, kind: Rewrite['kind']): boolean {
  const [before, after] = [packet.original, { ...(packet.translated ?? packet), ...packet.virtual }];
  if (kind === 'dnat') return before.dst !== after.dst || before.dport !== after.dport;
  return before.src !== after.src || before.sport !== after.sport;
}

export function packetOf(packet: PacketState): Packet {
  const { family, sport, dport, inPort, out } = packet;
  const [src, dst] = [fromNumber(packet.src, family), fromNumber(packet.dst, family)];
  const outPort = packet.bridge === 'crossing' ? packet.outPort : undefined;
  const details = Object.entries({ sport, dport, in: packet.in, inPort, out, outPort });
  const known = Object.fromEntries(details.filter(([, value]) => value !== undefined));
  return { src, dst, protocol: protocolName(packet.protocol), ...known };
}

/** Two packets of one trace that have the same key are treated alike from here on. */
export function keyOf({
  src,
  dst,
  sport,
  dport,
  out,
  bridge,
  mark,
  reroute,
  state,
  ctMark,
  rewrites,
}: PacketState): string {
  return [src, dst, sport, dport, out, bridge, mark, reroute?.mark, state, ctMark, rewrites.length].join();
}
