import { entryOf } from '../rule.ts';
import { bare, isList, listOf, member, membersOf, tagged, textIn } from './json.ts';

const unqualified = ['iif', 'oif', 'iifname', 'oifname', 'iifgroup', 'oifgroup'];
const words = (...parts: (string | false | undefined)[]): string => parts.filter(Boolean).join(' ');
const part = (body: unknown, key: string): string => nftText(member(body, key));
const labelled = (label: string, body: unknown, key: string): string | false =>
  member(body, key) !== undefined && `${label} ${part(body, key)}`;

/** `quoted`: the strings in it are interfaces' names. */
function operand(json: unknown, quoted: boolean): string {
  const [tag, body] = tagged(json);
  if (typeof json === 'string') return quoted && !json.startsWith('@') ? `"${json}"` : json;
  if (tag !== 'set') return nftText(json);
  const element = (item: unknown): string =>
    isList(item) ? `${operand(bare(item[0]), quoted)} : ${nftText(item[1])}` : operand(bare(item), quoted);
  return `{ ${listOf(body).map(element).join(', ')} }`;
}

const namesInterface = (json: unknown): boolean => /^[io]if(name)?$/.test(nftText(json));

function match(body: unknown): string {
  const [left, op] = [member(body, 'left'), textIn(body, 'op')];
  const right = member(body, 'right');
  if (typeof right === 'boolean') return `${nftText(left)} ${right === (op !== '!=') ? 'exists' : 'missing'}`;
  const isMasked = ['&', '|', '^'].includes(tagged(left)[0]);
  // Without `==`, nft would take a flag for a test of that one bit.
  const isFlags = nftText(left) === 'tcp flags' && tagged(right)[0] !== 'set';
  return words(
    nftText(left),
    op !== 'in' && (op !== '==' || isMasked || isFlags) && op,
    operand(right, namesInterface(left)),
  );
}

const lookup = (word: string) => (body: unknown) =>
  `${part(body, 'key')} ${word} ${operand(member(body, 'data'), namesInterface(member(body, 'key')))}`;

const nat = (word: string) => (body: unknown) => {
  const [address, port] = [part(body, 'addr'), part(body, 'port')];
  const host = port && address.includes(':') && !address.includes(' ') ? `[${address}]` : address;
  const target = port ? `${host}:${port}` : host;
  return words(word, textIn(body, 'family'), target && `to ${target}`, part(body, 'flags'));
};

const binary = (operator: string) => (body: unknown) =>
  listOf(body)
    .map((side) => (isList(side) ? `(${side.map(nftText).join(' | ')})` : nftText(side)))
    .join(` ${operator} `);

const printers: Record<string, (body: unknown) => string> = {
  match,
  payload: (body) =>
    textIn(body, 'base') === undefined
      ? `${part(body, 'protocol')} ${part(body, 'field')}`
      : `@${part(body, 'base')},${part(body, 'offset')},${part(body, 'len')}`,
  meta: (body) => words(!unqualified.includes(part(body, 'key')) && 'meta', part(body, 'key')),
  ct: (body) => words('ct', part(body, 'dir'), part(body, 'family'), part(body, 'key')),
  fib: (body) => `fib ${listOf(member(body, 'flags')).map(nftText).join(' . ')} ${part(body, 'result')}`,
  numgen: (body) =>
    words(
      'numgen',
      part(body, 'mode'),
      labelled('mod', body, 'mod'),
      part(body, 'offset') !== '0' && labelled('offset', body, 'offset'),
    ),
  concat: binary('.'),
  ...Object.fromEntries(['&', '|', '^', '<<', '>>'].map((operator) => [operator, binary(operator)])),
  prefix: (body) => `${part(body, 'addr')}/${part(body, 'len')}`,
  range: (body) => listOf(body).map(nftText).join('-'),
  elem: (body) => part(body, 'val'),
  map: lookup('map'),
  vmap: lookup('vmap'),
  mangle: (body) => `${part(body, 'key')} set ${part(body, 'value')}`,
  jump: (body) => `jump ${part(body, 'target')}`,
  goto: (body) => `goto ${part(body, 'target')}`,
  reject: (body) => words('reject', labelled('with', body, 'type'), part(body, 'expr')),
  ...Object.fromEntries(['dnat', 'snat', 'masquerade', 'redirect'].map((word) => [word, nat(word)])),
  counter: (body) => (typeof body === 'string' ? `counter name "${body}"` : 'counter'),
  log: (body) =>
    words(
      'log',
      member(body, 'prefix') !== undefined && `prefix "${part(body, 'prefix')}"`,
      labelled('level', body, 'level'),
      labelled('group', body, 'group'),
    ),
  limit: (body) =>
    typeof body === 'string'
      ? `limit name "${body}"`
      : words(
          'limit rate',
          member(body, 'inv') === true && 'over',
          `${words(part(body, 'rate'), part(body, 'rate_unit'))}/${part(body, 'per')}`,
        ),
  set: (body) =>
    textIn(body, 'op') === undefined
      ? operand({ set: body }, false)
      : `${part(body, 'op')} ${part(body, 'set')} { ${part(body, 'elem')} }`,
  xt: (body) => words('xt', part(body, 'type'), part(body, 'name')),
};

/** An expression or a statement of nft's JSON, in nft's own syntax. Counters' values are left out. */
export function nftText(json: unknown): string {
  if (typeof json === 'string' || typeof json === 'number' || typeof json === 'boolean') return String(json);
  if (json === undefined || json === null) return '';
  if (isList(json)) return json.map(nftText).join(',');
  const [tag, body] = tagged(json);
  const details = (): string[] => membersOf(body).map(([key, value]) => `${key} ${nftText(value)}`);
  return entryOf(printers, tag)?.(body) ?? words(tag, ...(typeof body === 'object' ? details() : [nftText(body)]));
}
