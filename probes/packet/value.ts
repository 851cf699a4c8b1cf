import { isAddress, isCidr, spanOf } from '../address.ts';
import { hasPorts, isTracked, isTranslated, type PacketState, protocolNumber, TCP, type Tuple } from './state.ts';
import { every, type Pattern, type Range, some, type Truth, Unknown, type View } from './statement.ts';

/** `undefined`: the packet has no such field. A list is a concatenation. */
export type Value = bigint | string | Unknown | undefined | Value[];
export type Expression = (view: View) => Value;

const stateBits = { invalid: 1n, established: 2n, related: 4n, new: 8n, untracked: 64n };
const statusBits = { expected: 1n, 'seen-reply': 2n, assured: 4n, confirmed: 8n, snat: 16n, dnat: 32n, dying: 512n };
const tcpBits = { fin: 1n, syn: 2n, rst: 4n, psh: 8n, ack: 16n, urg: 32n, ecn: 64n, cwr: 128n };
const symbols = new Map(Object.entries({ ...stateBits, ...statusBits, ...tcpBits }));

/** The number behind a flag's or a protocol's name. No two of those share a name. */
export function symbolValue(name: string): bigint | undefined {
  const protocol = protocolNumber(name);
  return symbols.get(name) ?? (protocol === undefined ? undefined : BigInt(protocol));
}

export function only(value: bigint | number): Range {
  return { first: BigInt(value), last: BigInt(value) };
}

/** Returns `undefined` for what is neither an address nor a CIDR. */
export function addressRange(text: string): Range | undefined {
  // A large node's Service chain holds ten thousand of these, and ipaddr.js takes ten times as long.
  const [, a, b, c, d] = /^(\d{1,3})\.(\d{1,3})\.(\d{1,3})\.(\d{1,3})(?:\/32)?$/.exec(text)?.map(Number) ?? [];
  if (a !== undefined && b !== undefined && c !== undefined && d !== undefined)
    return (a | b | c | d) < 256 ? only(((a * 256 + b) * 256 + c) * 256 + d) : undefined;
  return /[.:]/.test(text) && (text.includes('/') ? isCidr(text) : isAddress(text)) ? spanOf(text) : undefined;
}

const unknownPort = new Unknown("the bridge's port is not known");
const unknownOut = new Unknown('the interface that the packet leaves by is not known');

export function matches(value: Value, pattern: Pattern): Truth {
  if (value === undefined) return false;
  if (value instanceof Unknown) return value === unknownOut && pattern === 'lo' ? false : value;
  if (Array.isArray(value) && Array.isArray(pattern))
    return value.length === pattern.length && every(pattern, (part, index) => matches(value[index], part));
  if (typeof pattern === 'string') {
    if (typeof value === 'string')
      return pattern.endsWith('*') ? value.startsWith(pattern.slice(0, -1)) : value === pattern;
    const number = symbolValue(pattern);
    return number === undefined ? new Unknown(`nodenet does not know the value ${pattern}`) : value === number;
  }
  if (typeof value === 'bigint' && !Array.isArray(pattern)) return pattern.first <= value && value <= pattern.last;
  return new Unknown('nodenet cannot compare these values');
}

export function matchesAny(value: Value, patterns: Pattern[]): Truth {
  return some(patterns, (pattern) => matches(value, pattern));
}

export function isMissing(value: Value): boolean {
  return Array.isArray(value) ? value.some(isMissing) : value === undefined;
}

export function portOf(packet: PacketState, side: 'sport' | 'dport', tuple: Tuple = packet): Value {
  if (!hasPorts(packet.protocol)) return undefined;
  const port = tuple[side];
  return port === undefined ? new Unknown('no port was given') : BigInt(port);
}

const unknownMark = new Unknown('an earlier rule set a mark that cannot be known');

function status(packet: PacketState): bigint {
  const bits: [boolean | undefined, bigint][] = [
    [isTranslated(packet, 'snat'), statusBits.snat],
    [isTranslated(packet, 'dnat'), statusBits.dnat],
    [packet.state === 'established', statusBits['seen-reply'] | statusBits.confirmed],
    [packet.looped, statusBits.confirmed],
  ];
  return bits.reduce((all, [set, bit]) => (set ? all | bit : all), 0n);
}

/** The fields that iptables and nftables both read. */
export const fields = {
  src: ({ packet }) => packet.src,
  dst: ({ packet }) => packet.dst,
  protocol: ({ packet }) => BigInt(packet.protocol),
  sport: ({ packet }) => portOf(packet, 'sport'),
  dport: ({ packet }) => portOf(packet, 'dport'),
  in: ({ packet, hook, frame }) => {
    if (frame) return ['output', 'postrouting'].includes(hook) ? '' : (packet.inPort ?? unknownPort);
    // IPVS passes no input interface to the output hook, and a bridge none to the postrouting hook.
    return hook === 'output' || (hook === 'postrouting' && packet.bridge === 'crossing') ? '' : (packet.in ?? '');
  },
  out: ({ packet, hook, frame }) => {
    if (!['forward', 'output', 'postrouting'].includes(hook)) return '';
    return frame ? (packet.outPort ?? unknownPort) : (packet.out ?? unknownOut);
  },
  mark: ({ packet }) => packet.mark ?? unknownMark,
  ctMark: ({ packet }) => (isTracked(packet) ? (packet.ctMark ?? unknownMark) : undefined),
  ctState: ({ packet }) => stateBits[packet.state === 'unseen' ? 'invalid' : packet.state],
  ctStatus: ({ packet }) => (isTracked(packet) ? status(packet) : undefined),
  tcpFlags: ({ packet }) => (packet.protocol === TCP ? tcpBits.syn | (packet.reply ? tcpBits.ack : 0n) : undefined),
  icmpType: ({ packet }) => (packet.reply ? 'echo-reply' : 'echo-request'),
} satisfies Record<string, Expression>;

/** Applies an operation to two values. If one is missing or unknown, so is the result. */
export function combine(left: Value, right: Value, operation: (left: bigint, right: bigint) => bigint): Value {
  if (typeof left === 'bigint' && typeof right === 'bigint') return operation(left, right);
  if (left === undefined || right === undefined) return undefined;
  return [left, right].find((side) => side instanceof Unknown) ?? new Unknown('nodenet cannot compute this value');
}

export function numberOrUnknown(value: Value): bigint | undefined {
  return typeof value === 'bigint' ? value : undefined;
}
