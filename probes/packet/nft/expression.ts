import type { SetElement } from '../packet.ts';
import { fixedType } from '../route/network.ts';
import { entryOf, nftFamilyOf } from '../rule.ts';
import { isTracked, protocolNumber, tupleOf } from '../state.ts';
import { BY_SENDER, type Pattern, type Truth, Unknown, unknown, type View } from '../statement.ts';
import {
  addressRange,
  combine,
  type Expression,
  fields,
  isMissing,
  matches,
  portOf,
  symbolValue,
  type Value,
} from '../value.ts';
import { bare, isList, listOf, member, numberIn, tagged, textIn } from './json.ts';
import { nftText } from './text.ts';

const MAX_DRAWS = 65536;

/** What a rule's expressions add to it while they are compiled. */
export interface Needs {
  sets: string[];
  draws?: number;
}

/** A number, an address, a flag, or flags joined by `|`. */
export function constantOf(json: unknown): bigint | undefined {
  if (typeof json === 'number') return Number.isInteger(json) ? BigInt(json) : undefined;
  if (typeof json === 'string') return addressRange(json)?.first ?? symbolValue(json);
  const parts = (isList(json) ? json : listOf(member(json, '|'))).map(constantOf);
  return parts.length === 0
    ? undefined
    : parts.reduce((a, b) => (a === undefined || b === undefined ? undefined : a | b));
}

function patternOf(element: unknown): Pattern {
  const json = bare(element);
  if (typeof json === 'string') return addressRange(json) ?? json;
  const [tag, body] = tagged(json);
  if (tag === 'concat') return listOf(body).map(patternOf);
  if (tag === 'prefix') return addressRange(nftText(json)) ?? nftText(json);
  const [first, last = first] = (tag === 'range' ? listOf(body) : [json]).map(constantOf);
  // A list matches no single value, and so makes the comparison unknown.
  return first === undefined || last === undefined ? [] : { first, last };
}

export interface Entry {
  pattern: Pattern;
  value: unknown;
}

/** The catch-all element counts only when no other does. */
function entriesOf(elements: Pick<SetElement, 'key' | 'value'>[]): Entry[] {
  const entries = elements.map(({ key, value }) => ({ pattern: patternOf(key), value }));
  return [...entries.filter(({ pattern }) => pattern !== '*'), ...entries.filter(({ pattern }) => pattern === '*')];
}

const compiledSets = new WeakMap<SetElement[], Entry[]>();

/** The entries of `@name`, of an inline set or map, or of a single value. */
export function setOf(json: unknown, needs: Needs): (view: View) => Entry[] | Unknown {
  if (typeof json !== 'string' || !json.startsWith('@')) {
    const items = tagged(json)[0] === 'set' ? listOf(tagged(json)[1]) : [json];
    const isPair = (item: unknown): item is unknown[] => item !== json && isList(item);
    const entries = entriesOf(items.map((item) => (isPair(item) ? { key: item[0], value: item[1] } : { key: item })));
    return () => entries;
  }
  const name = json.slice(1);
  needs.sets.push(name);
  return (view) => {
    const elements = view.elements(name);
    if (!elements) return new Unknown(`the elements of ${json} are not known`);
    const entries = compiledSets.get(elements) ?? entriesOf(elements);
    compiledSets.set(elements, entries);
    return entries;
  };
}

/** The entries that `key` may select: one or none when that is `certain`. */
export function search(key: Value, entries: Entry[]): { found: Entry[]; certain: Truth } {
  const found: Entry[] = [];
  let doubt: Unknown | undefined;
  if (isMissing(key)) return { found, certain: false };
  for (const entry of entries) {
    const hit = entry.pattern === '*' || matches(key, entry.pattern);
    if (hit === false) continue;
    found.push(entry);
    if (hit === true) return { found, certain: doubt && entry.value !== undefined ? doubt : true };
    doubt ??= hit;
  }
  return { found, certain: doubt ?? false };
}

const ipFields = { saddr: fields.src, daddr: fields.dst, protocol: fields.protocol, nexthdr: fields.protocol };
const portFields = { sport: fields.sport, dport: fields.dport };
const icmpFields = { type: fields.icmpType, code: () => 0n };
const payloadFields: Record<string, Record<string, Expression>> = {
  ip: ipFields,
  ip6: ipFields,
  th: portFields,
  tcp: { ...portFields, flags: fields.tcpFlags },
  udp: portFields,
  sctp: portFields,
  udplite: portFields,
  dccp: portFields,
  icmp: icmpFields,
  icmpv6: icmpFields,
  ether: { type: ({ packet }) => nftFamilyOf(packet.family) },
};

/** nft hides the test that a header is there, so a field of another protocol is missing. */
function payload(body: unknown, whole: unknown): Expression {
  const header = textIn(body, 'protocol') ?? '';
  const field = entryOf(entryOf(payloadFields, header) ?? {}, textIn(body, 'field') ?? '') ?? unsupported(whole);
  if (header === 'ip' || header === 'ip6')
    return (view) => (nftFamilyOf(view.packet.family) === header ? field(view) : undefined);
  if (header === 'arp' || header === 'vlan') return () => undefined;
  const number = protocolNumber(header);
  if (number !== undefined) return (view) => (view.packet.protocol === number ? field(view) : undefined);
  // `th` reads whatever follows the IP header.
  return header === 'th' ? (view) => field(view) ?? new Unknown('this protocol has no ports') : field;
}

const ofSender: Expression = ({ packet }) => (packet.in === undefined ? new Unknown(BY_SENDER) : undefined);

const metaFields: Record<string, Expression> = {
  iif: fields.in,
  iifname: fields.in,
  oif: fields.out,
  oifname: fields.out,
  ibrname: ({ packet }) => packet.in,
  obrname: ({ packet }) => packet.out,
  mark: fields.mark,
  l4proto: fields.protocol,
  nfproto: ({ packet }) => packet.family,
  protocol: ({ packet }) => nftFamilyOf(packet.family),
  pkttype: ({ packet }) => fixedType(packet.dst, packet.family) ?? 'host',
  skuid: ofSender,
  skgid: ofSender,
};

function conntrack(body: unknown, whole: unknown): Expression {
  const [, header, key = ''] = /^(?:(ip6?) )?(.*)$/s.exec(textIn(body, 'key') ?? '') ?? [];
  const family = header ?? textIn(body, 'family');
  const direction = textIn(body, 'dir') === 'reply' ? 'reply' : 'original';
  if (key === 'state') return fields.ctState;
  const known: Record<string, Expression> = {
    status: fields.ctStatus,
    mark: fields.ctMark,
    protocol: fields.protocol,
    l3proto: ({ packet }) => packet.family,
    direction: ({ packet }) => (packet.state === 'established' ? 'reply' : 'original'),
    saddr: ({ packet }) => tupleOf(packet, direction).src,
    daddr: ({ packet }) => tupleOf(packet, direction).dst,
    'proto-src': ({ packet }) => portOf(packet, 'sport', tupleOf(packet, direction)),
    'proto-dst': ({ packet }) => portOf(packet, 'dport', tupleOf(packet, direction)),
  };
  const field = entryOf(known, key) ?? unsupported(whole);
  return (view) =>
    isTracked(view.packet) && (family === undefined || family === nftFamilyOf(view.packet.family))
      ? field(view)
      : undefined;
}

/** Where there is no such route, the interface is `0`, as nft prints it. */
function fib(body: unknown): Expression {
  const flags = listOf(member(body, 'flags'));
  const side = flags.includes('saddr') ? 'src' : 'dst';
  return (view) => {
    const { packet, network, hook } = view;
    const device = flags.includes('iif') ? packet.in : flags.includes('oif') ? packet.out : undefined;
    if (textIn(body, 'result') === 'type') return network.addressType(view, side, device);
    if (packet.in === 'lo' && hook !== 'forward') return 'lo';
    const from = hook === 'forward' && side === 'src' && flags.includes('iif') ? packet.out : undefined;
    const found = network.routeToward(view, side, { mark: flags.includes('mark'), in: from });
    if (found instanceof Unknown) return found;
    const hop = found.hops.find((it) => device === undefined || it.device === device);
    return (found.type === 'unicast' ? hop?.device : undefined) ?? '0';
  };
}

/** A random number, a counter and a hash all spread packets over `mod` values. */
function spread(body: unknown, whole: unknown, needs: Needs): Expression {
  const [modulus = 0, offset = 0] = [numberIn(body, 'mod'), numberIn(body, 'offset')];
  if (modulus < 1 || modulus > MAX_DRAWS || needs.draws !== undefined) return unsupported(whole);
  needs.draws = modulus;
  return ({ draw }) => BigInt(draw + offset);
}

function unsupported(json: unknown): Expression {
  return unknown(`nodenet cannot evaluate ${nftText(json).slice(0, 80)}`);
}

const operations: Record<string, (a: bigint, b: bigint) => bigint> = {
  '&': (a, b) => a & b,
  '|': (a, b) => a | b,
  '^': (a, b) => a ^ b,
  '<<': (a, b) => BigInt.asUintN(32, a << BigInt.asUintN(7, b)),
  '>>': (a, b) => a >> BigInt.asUintN(7, b),
};

function mapped(body: unknown, needs: Needs): Expression {
  const [key, entries] = [compile(member(body, 'key'), needs), setOf(member(body, 'data'), needs)];
  return (view) => {
    const all = entries(view);
    if (all instanceof Unknown) return all;
    const { found, certain } = search(key(view), all);
    if (certain instanceof Unknown) return certain;
    return found[0] && compile(found[0].value, { sets: [] })(view);
  };
}

export function compile(json: unknown, needs: Needs): Expression {
  const constant = constantOf(json);
  if (constant !== undefined) return () => constant;
  const [tag, body] = tagged(json);
  const parts = (): Expression[] => listOf(body).map((part) => compile(part, needs));
  const operation = entryOf(operations, tag);
  if (operation) {
    const [first = unsupported(json), ...others] = parts();
    return (view) => others.reduce((value, other) => combine(value, other(view), operation), first(view));
  }
  switch (tag) {
    case 'payload':
      return payload(body, json);
    case 'meta':
      return entryOf(metaFields, textIn(body, 'key') ?? '') ?? unsupported(json);
    case 'ct':
      return conntrack(body, json);
    case 'fib':
      return fib(body);
    case 'numgen':
    case 'jhash':
    case 'symhash':
      return spread(body, json, needs);
    case 'map':
      return mapped(body, needs);
    case 'concat': {
      const all = parts();
      return (view) => all.map((part) => part(view));
    }
    // As the target of a NAT, the first address or port of a range stands for all.
    case 'range':
      return parts()[0] ?? unsupported(json);
    // The traced packets have no IPv6 extension headers.
    case 'exthdr':
      return textIn(body, 'field') === undefined ? () => 0n : () => undefined;
    default:
      return unsupported(json);
  }
}
