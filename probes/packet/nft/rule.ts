import { fromNumber, isAddress } from '../../address.ts';
import type { Endpoint } from '../packet.ts';
import { queue } from '../queue.ts';
import { type ChainId, entryOf, nftFamilyOf, type Rule, type Selector } from '../rule.ts';
import { protocolName, protocolNumber, TCP } from '../state.ts';
import { type Action, always, negate, opaque, type Statement, type Test, Unknown, unknown } from '../statement.ts';
import { combine, isMissing, matches, numberOrUnknown, only, type Value } from '../value.ts';
import { compile, constantOf, type Needs, search, setOf } from './expression.ts';
import { descendants, listOf, member, numberIn, tagged, textIn } from './json.ts';
import { nftText } from './text.ts';

const comparisons: Record<string, (value: bigint, given: bigint) => boolean> = {
  in: (value, given) => (value & given) !== 0n,
  '!': (value, given) => (value & given) === 0n,
  '<': (value, given) => value < given,
  '>': (value, given) => value > given,
  '<=': (value, given) => value <= given,
  '>=': (value, given) => value >= given,
};

/** A match on a field that the packet lacks fails, negated or not. */
function match(body: unknown, needs: Needs): Test {
  const [op = '==', right] = [textIn(body, 'op'), member(body, 'right')];
  const left = compile(member(body, 'left'), needs);
  const [compare, given] = [entryOf(comparisons, op), constantOf(right)];
  if (compare && given !== undefined)
    return (view) =>
      matches(
        combine(left(view), given, (a, b) => BigInt(compare(a, b))),
        only(1),
      );
  if (!['==', '!=', 'in'].includes(op)) return unknown(`nodenet cannot evaluate the operator ${op} here`);
  if (typeof right === 'boolean') {
    return (view) => {
      const value = left(view);
      if (value === undefined || value instanceof Unknown) return value ?? false;
      return (value !== '0' && value !== 0n) === (right === (op !== '!='));
    };
  }
  const entries = setOf(right, needs);
  return (view) => {
    const value = left(view);
    if (isMissing(value)) return false;
    const lookup = typeof right === 'string' && right.startsWith('@') ? view.lookup(right.slice(1)) : undefined;
    if (lookup && typeof value === 'bigint')
      return negate(view.holds(lookup, fromNumber(value, view.packet.family)), op === '!=');
    const all = entries(view);
    return all instanceof Unknown ? all : negate(search(value, all).certain, op === '!=');
  };
}

function verdictOf(json: unknown): Action | true | undefined {
  const [kind, body] = tagged(json);
  if (kind === 'accept' || kind === 'drop' || kind === 'return') return { kind };
  const chain = textIn(body, 'target');
  if ((kind === 'jump' || kind === 'goto') && chain !== undefined) return { kind, chain };
  return kind === 'continue' || undefined;
}

function verdictMap(body: unknown, needs: Needs): Statement {
  const [key, entries] = [compile(member(body, 'key'), needs), setOf(member(body, 'data'), needs)];
  const lost = (why: string): Action => ({ kind: 'lost', why });
  return (view) => {
    const value = key(view);
    if (isMissing(value)) return false;
    const all = entries(view);
    if (all instanceof Unknown) return lost(all.why);
    const { found, certain } = search(value, all);
    const verdicts = found.map((entry) => verdictOf(entry.value) ?? lost('the map holds no verdict'));
    return certain instanceof Unknown ? new Unknown(certain.why, [...verdicts, false]) : (verdicts[0] ?? false);
  };
}

/** nft's names for a reject, in iptables' words for IPv4 and for IPv6. */
const rejections: Record<string, [ipv4: string, ipv6: string]> = {
  'no-route': ['net-unreachable', 'no-route'],
  'host-unreachable': ['host-unreachable', 'addr-unreachable'],
  'admin-prohibited': ['admin-prohibited', 'adm-prohibited'],
  'prot-unreachable': ['proto-unreachable', ''],
};

/** In an inet table, an ICMP type of one family makes the rule apply to that family only. */
function reject(body: unknown): Statement {
  const [type = 'icmpx', code = 'port-unreachable'] = [textIn(body, 'type'), textIn(body, 'expr')];
  const [ipv4, ipv6] = entryOf(rejections, code) ?? [code, code];
  return ({ packet }) => {
    if (type === 'tcp reset') return packet.protocol === TCP && { kind: 'reject', with: 'tcp-reset' };
    if (packet.family === 'ipv4') return type !== 'icmpv6' && { kind: 'reject', with: `icmp-${ipv4}` };
    return type !== 'icmp' && { kind: 'reject', with: `icmp6-${ipv6}` };
  };
}

const nat =
  (kind: 'dnat' | 'snat' | 'masquerade' | 'redirect') =>
  (body: unknown, needs: Needs): Statement => {
    const family = textIn(body, 'family');
    const [address, port] = ['addr', 'port'].map((key) =>
      member(body, key) === undefined ? undefined : compile(member(body, key), needs),
    );
    const lastPort = constantOf(listOf(member(member(body, 'port'), 'range'))[1]);
    return (view) => {
      if (family !== undefined && family !== nftFamilyOf(view.packet.family)) return false;
      const given: Value[] = [address ? address(view) : '', port ? port(view) : ''];
      if (isMissing(given)) return false;
      // A map may give the address and the port as one concatenation.
      const [to, toPort] = Array.isArray(given[0]) ? given[0] : given;
      const doubt = [to, toPort].find((part) => part instanceof Unknown);
      if (doubt) return { kind: 'lost', why: doubt.why };
      const ports = typeof toPort === 'bigint' ? ([Number(toPort), Number(lastPort ?? toPort)] as const) : undefined;
      return { kind, address: numberOrUnknown(to), ports: ports && [...ports] };
    };
  };

function mangle(body: unknown, needs: Needs): Statement {
  const key = nftText(member(body, 'key'));
  if (/^(ip6? [sd]addr|\w+ [sd]port)$/.test(key))
    return () => ({ kind: 'lost', why: `the rule rewrites ${key} without conntrack` });
  if (key !== 'meta mark' && key !== 'ct mark') return always;
  const value = compile(member(body, 'value'), needs);
  return (view) => {
    const mark = value(view);
    return mark !== undefined && { kind: key === 'ct mark' ? 'ctMark' : 'mark', value: numberOrUnknown(mark) };
  };
}

/** nft cannot show the parameters of an iptables extension. */
function extension(body: unknown): Statement {
  const name = textIn(body, 'name');
  const why = `nft does not show the iptables extension${name ? ` ${name}` : ''}: use the output of iptables-save`;
  if (name === 'comment' || name === 'LOG') return always;
  // Only the kind of answer is hidden.
  if (name === 'REJECT') return () => ({ kind: 'reject', with: 'unknown' });
  return textIn(body, 'type') === 'match' ? unknown(why) : () => ({ kind: 'lost', why });
}

function queueing(body: unknown): Statement {
  const given = member(body, 'num') ?? 0;
  const [first, last = first] = listOf(member(given, 'range') ?? given);
  const isFixed = typeof first === 'number' && typeof last === 'number';
  return queue(isFixed ? [first, last] : undefined, listOf(member(body, 'flags')).includes('bypass'));
}

const harmless = ['counter', 'log', 'flow', 'dup', 'last', 'ct helper', 'ct timeout', 'ct expectation', 'secmark'];
const byTraffic = (): Statement => unknown('a rate limit or a quota depends on the traffic of the moment');

const statements: Record<string, (body: unknown, needs: Needs) => Statement> = {
  ...Object.fromEntries(harmless.map((name) => [name, () => always])),
  ...Object.fromEntries(['limit', 'quota', 'meter', 'ct count'].map((name) => [name, byTraffic])),
  ...Object.fromEntries((['dnat', 'snat', 'masquerade', 'redirect'] as const).map((kind) => [kind, nat(kind)])),
  ...Object.fromEntries(
    ['tproxy', 'synproxy', 'fwd'].map((name) => [
      name,
      () => () => ({ kind: 'lost', why: `${name} takes the packet over` }),
    ]),
  ),
  match,
  reject,
  mangle,
  vmap: verdictMap,
  xt: extension,
  queue: queueing,
  notrack: () => () => ({ kind: 'notrack' }),
  // Adding to a set matches, unless the element carries a limit.
  set: (body) => (member(body, 'stmt') === undefined ? always : byTraffic()),
  map: () => always,
};

const selectorKeys: [RegExp, keyof Selector][] = [
  [/^ip6? saddr$/, 'src'],
  [/^ip6? daddr$/, 'dst'],
  [/^iif(name)?$/, 'in'],
  [/^oif(name)?$/, 'out'],
  [/^(meta l4proto|ip protocol|ip6 nexthdr)$/, 'protocol'],
  [/ sport$/, 'sport'],
  [/ dport$/, 'dport'],
];

function selectorOf(parts: unknown[]): Selector {
  const selector: Selector = {};
  for (const body of parts.map((part) => member(part, 'match')).filter((it) => textIn(it, 'op') === '==')) {
    const [left, right] = [nftText(member(body, 'left')), nftText(member(body, 'right'))];
    const key = selectorKeys.find(([pattern]) => pattern.test(left))?.[1];
    if (key === undefined || /^[@{]/.test(right) || left.includes(' . ')) continue;
    if (key === 'sport' || key === 'dport') {
      if (/^\d+$/.test(right)) selector[key] = Number(right);
      if (!left.startsWith('th ')) selector.protocol = left.replace(/ .*/, '');
    } else if (key === 'protocol') selector.protocol = protocolName(protocolNumber(right) ?? 0);
    else if (key === 'in' || key === 'out' || !right.includes('-')) selector[key] = right;
  }
  return selector;
}

function exceptSource(parts: unknown[]): string | undefined {
  const negated = parts.map((part) => member(part, 'match')).filter((it) => textIn(it, 'op') === '!=');
  const source = negated.find((it) => textIn(member(member(it, 'left'), 'payload'), 'field') === 'saddr');
  return source === undefined ? undefined : nftText(member(source, 'right'));
}

function dnatEndpoints(body: unknown): Endpoint[] {
  const target = member(body, 'addr');
  const inline = listOf(member(member(member(target, 'map'), 'data'), 'set')).map((pair) => listOf(pair)[1]);
  return [target, ...inline].flatMap((value) => {
    const [address, port = numberIn(body, 'port')] = listOf(member(value, 'concat') ?? value);
    if (typeof address !== 'string' || !isAddress(address)) return [];
    return [{ address, port: typeof port === 'number' ? port : undefined }];
  });
}

/** Takes the body of a `rule` object of nft's JSON. */
export function parseNftRule(json: unknown, at: ChainId, position: number): Rule {
  const parts = listOf(member(json, 'expr'));
  const needs: Needs = { sets: [] };
  const compiled = parts.map((part): Statement => {
    const [tag, body] = tagged(part);
    const verdict = verdictOf(part);
    if (verdict) return () => verdict;
    return entryOf(statements, tag)?.(body, needs) ?? opaque(`nodenet cannot evaluate ${nftText(part).slice(0, 80)}`);
  });
  const comment = textIn(json, 'comment');
  const last = parts.map((part) => tagged(part)[0]).findLast((tag) => tag !== 'match' && tag !== 'counter');
  return {
    ...at,
    ...needs,
    position,
    handle: numberIn(json, 'handle'),
    text: [...parts.map(nftText), ...(comment === undefined ? [] : [`comment "${comment}"`])].join(' '),
    comment,
    target: last?.toUpperCase(),
    jumps: [...descendants(parts)].flatMap((it) => textIn(member(it, 'jump') ?? member(it, 'goto'), 'target') ?? []),
    dnat: parts.flatMap((part) => dnatEndpoints(member(part, 'dnat'))),
    selector: selectorOf(parts),
    exceptSource: exceptSource(parts),
    usesMark: [...descendants(parts)].some((it) => textIn(member(it, 'meta'), 'key') === 'mark'),
    untracks: parts.some((part) => tagged(part)[0] === 'notrack'),
    statements: compiled,
  };
}
