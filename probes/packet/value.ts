import { isAddress, isCidr, spanOf } from '../address.ts';
import { type Flight, hasPorts, isTracked, isTranslated, protocolNumber, TCP, type Tuple } from './state.ts';
import { every, some, type Truth, Unknown, type View } from './statement.ts';

/** `undefined`: the packet has no such field. A list is a concatenation. */
export type Value = bigint | string | Unknown | undefined | Value[];
export type Expression = (view: View) => Value;

export interface Range {
  first: bigint;
  last: bigint;
}

/** A string is an interface's name, where a last `*` stands for any ending, or a symbol. */
export type Pattern = Range | string | Pattern[];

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

/** Gives `undefined` for what is neither an address nor a CIDR. */
export function addressRange(text: string): Range | undefined {
  // A large node's Service chain holds ten thousand of these, and ipaddr.js takes ten times as long.
  const [, a, b, c, d] = /^(\d{1,3})\.(\d{1,3})\.(\d{1,3})\.(\d{1,3})(?:\/32)?$/.exec(text)?.map(Number) ?? [];
  if (a !== undefined && b !== undefined && c !== undefined && d !== undefined)
    return (a | b | c | d) < 256 ? only(((a * 256 + b) * 256 + c) * 256 + d) : undefined;
  return /[.:]/.test(text) && (text.includes('/') ? isCidr(text) : isAddress(text)) ? spanOf(text) : undefined;
}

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

export function portOf(flight: Flight, side: 'sport' | 'dport', tuple: Tuple = flight): Value {
  if (!hasPorts(flight.protocol)) return undefined;
  const port = tuple[side];
  return port === undefined ? new Unknown('no port was given') : BigInt(port);
}

const unknownMark = new Unknown('an earlier rule set a mark that cannot be known');

function status(flight: Flight): bigint {
  const bits: [boolean | undefined, bigint][] = [
    [isTranslated(flight, 'snat'), statusBits.snat],
    [isTranslated(flight, 'dnat'), statusBits.dnat],
    [flight.state === 'established', statusBits['seen-reply'] | statusBits.confirmed],
    [flight.looped, statusBits.confirmed],
  ];
  return bits.reduce((all, [set, bit]) => (set ? all | bit : all), 0n);
}

/** The fields that iptables and nftables both read. */
export const fields = {
  src: ({ flight }) => flight.src,
  dst: ({ flight }) => flight.dst,
  protocol: ({ flight }) => BigInt(flight.protocol),
  sport: ({ flight }) => portOf(flight, 'sport'),
  dport: ({ flight }) => portOf(flight, 'dport'),
  // A bridge passes no input interface to the postrouting hook.
  in: ({ flight, hook }) => (hook === 'postrouting' && flight.bridge === 'crossing' ? '' : (flight.in ?? '')),
  out: ({ flight, hook }) => (['forward', 'output', 'postrouting'].includes(hook) ? (flight.out ?? unknownOut) : ''),
  mark: ({ flight }) => flight.mark ?? unknownMark,
  ctMark: ({ flight }) => (isTracked(flight) ? (flight.ctMark ?? unknownMark) : undefined),
  ctState: ({ flight }) => stateBits[flight.state === 'unseen' ? 'invalid' : flight.state],
  ctStatus: ({ flight }) => (isTracked(flight) ? status(flight) : undefined),
  tcpFlags: ({ flight }) => (flight.protocol === TCP ? tcpBits.syn | (flight.reply ? tcpBits.ack : 0n) : undefined),
  icmpType: ({ flight }) => (flight.reply ? 'echo-reply' : 'echo-request'),
} satisfies Record<string, Expression>;

/** Arithmetic that passes on an operand which is missing or unknown. */
export function combine(left: Value, right: Value, operation: (left: bigint, right: bigint) => bigint): Value {
  if (typeof left === 'bigint' && typeof right === 'bigint') return operation(left, right);
  if (left === undefined || right === undefined) return undefined;
  return [left, right].find((side) => side instanceof Unknown) ?? new Unknown('nodenet cannot compute this value');
}

export function numberOrUnknown(value: Value): bigint | undefined {
  return typeof value === 'bigint' ? value : undefined;
}
