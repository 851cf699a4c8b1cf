import { messageOf } from '../../errors.ts';
import { POLICIES_ONLY } from '../../host/net/netfilter/listing.ts';
import { memoized, obtain } from '../../memoized.ts';
import type { Hook } from '../packet.ts';
import {
  type BaseChain,
  type ChainId,
  chainLabel,
  entryOf,
  type Rule,
  type Table,
  type TableId,
  tableLabel,
} from '../rule.ts';
import { opaque } from '../statement.ts';
import { parseIptablesRule } from './rule.ts';

const everywhere = (priority: number, ...names: Hook[]): Partial<Record<Hook, number>> =>
  Object.fromEntries(names.map((hook) => [hook, priority]));

/** The priority of each table's built-in chains. */
export const builtIn: Record<string, Partial<Record<Hook, number>>> = {
  raw: everywhere(-300, 'prerouting', 'output'),
  mangle: everywhere(-150, 'prerouting', 'input', 'forward', 'output', 'postrouting'),
  nat: { prerouting: -100, input: 100, output: -100, postrouting: 100 },
  filter: everywhere(0, 'input', 'forward', 'output'),
  security: everywhere(50, 'input', 'forward', 'output'),
};

const ipHooks: Hook[] = ['prerouting', 'input', 'forward', 'output', 'postrouting'];

function baseChains(id: TableId, policyOf: (chain: string) => string | undefined): BaseChain[] {
  return ipHooks.flatMap((hook): BaseChain[] => {
    const chain = hook.toUpperCase();
    const known = entryOf(builtIn, id.table)?.[hook];
    const policy = known === undefined ? undefined : policyOf(chain);
    if (known === undefined || policy === undefined) return [];
    const priority = id.table === 'security' && id.store === 'iptables-nft' ? 150 : known;
    const type = id.table === 'nat' ? 'nat' : id.table === 'mangle' && hook === 'output' ? 'route' : 'filter';
    return [{ ...id, chain, hook, priority, type, policy: policy === 'DROP' ? 'drop' : 'accept' }];
  });
}

interface ChainText {
  policy: string;
  rules: string[];
}

/** Sorts lines of `iptables-save` or `iptables -S` under their chains, without parsing a rule. */
function index(lines: Iterable<string>): Map<string, ChainText> {
  const chains = new Map<string, ChainText>();
  for (const line of lines) {
    const [, kind, name, policy = '-'] = /^(:|-[PNA] )([^ ]+) ?(\S+)?/.exec(line) ?? [];
    if (name === undefined) continue;
    const chain = obtain(chains, name, (): ChainText => ({ policy: '-', rules: [] }));
    if (kind === '-A ') chain.rules.push(line.trimEnd());
    else chain.policy = policy;
  }
  return chains;
}

function parseChain(
  { rules }: ChainText,
  at: ChainId,
  isChain: (name: string) => boolean,
  parse = parseIptablesRule,
): Rule[] {
  return rules.map((line, place) => {
    try {
      return parse(line, at, place + 1, isChain);
    } catch (cause) {
      // Only a packet that gets this far is in doubt.
      const statements = [opaque(`nodenet cannot read this rule: ${messageOf(cause)}`)];
      return { ...at, position: place + 1, text: line, jumps: [], dnat: [], selector: {}, sets: [], statements };
    }
  });
}

const LONG_CHAIN_BYTES = 2 ** 15;
const MAX_REMEMBERED_CHAINS = 8;

/** Long chains as they were last parsed. They are read again in each cycle, but parsing 10,000 Services would take most of it. */
const remembered = new Map<string, { text: string; rules: Rule[] | undefined }>();

/** `text` is the listing of one chain, or of the built-in ones. Only the rules that are new in it are parsed. */
function chainIn(text: string, at: ChainId): Rule[] | undefined {
  const label = chainLabel(at);
  const earlier = remembered.get(label);
  if (earlier?.text === text) return earlier.rules;

  const known = new Map(earlier?.rules?.map((rule) => [rule.text, rule]));
  const parse: typeof parseIptablesRule = (line, chain, position, isChain) => {
    const rule = known.get(line);
    // A slice of a string keeps all of that string alive, so a rule that joins older ones gets a copy of its line.
    return rule
      ? { ...rule, position }
      : parseIptablesRule(earlier ? structuredClone(line) : line, chain, position, isChain);
  };
  const chain = index(text.split('\n')).get(at.chain);
  const rules = chain && parseChain(chain, at, () => true, parse);
  remembered.delete(label);
  if (text.length >= LONG_CHAIN_BYTES) remembered.set(label, { text, rules });
  const [oldest] = remembered.keys();
  if (oldest !== undefined && remembered.size > MAX_REMEMBERED_CHAINS) remembered.delete(oldest);
  return rules;
}

const noElements = (): Promise<undefined> => Promise.resolve(undefined);

/** The same for tables that are dumped whole. There are only so many names of iptables' tables. */
const wholeTables = new Map<string, { text: string; table: Table }>();

/** A table that was dumped whole. A chain is parsed when it is first asked for. */
export function iptablesTable(id: TableId, text: string): Table {
  // A pod's table of the same name is short, and must not push out a long one of the node.
  const key = `${tableLabel(id)} ${text.length < LONG_CHAIN_BYTES ? 'short' : 'long'}`;
  const earlier = wholeTables.get(key);
  const table = earlier?.text === text ? earlier.table : parseTable(id, text);
  wholeTables.set(key, { text, table });
  return table;
}

function parseTable(id: TableId, text: string): Table {
  const chains = index(text.split('\n'));
  return {
    ...id,
    baseChains: baseChains(id, (name) => chains.get(name)?.policy),
    chainNames: [...chains.keys()],
    elements: noElements,
    rules: memoized((name) => {
      const chain = chains.get(name);
      return chain && parseChain(chain, { ...id, chain: name }, (target) => chains.has(target));
    }),
  };
}

/** A table of which `text` holds only the built-in chains. `read` gives any other: its text, or its rules. */
export function partialIptablesTable(
  id: TableId,
  text: string,
  read: (chain: string) => Promise<string | Rule[] | undefined>,
): Table {
  const builtInChains = index(text.split('\n'));
  return {
    ...id,
    baseChains: baseChains(id, (name) => builtInChains.get(name)?.policy),
    elements: noElements,
    rules: memoized(async (name) => {
      const own = builtInChains.has(name) && !text.startsWith(POLICIES_ONLY) ? text : await read(name);
      return typeof own === 'string' ? chainIn(own, { ...id, chain: name }) : own;
    }),
  };
}
