import { messageOf } from '../errors.ts';
import { parseIptablesRule } from './iptables-rule.ts';
import { memoized } from './memoized.ts';
import {
  type BaseChain,
  type ChainId,
  chainLabel,
  entryOf,
  type Hook,
  type Rule,
  type Table,
  type TableId,
} from './rule.ts';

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
    const [, kind, name, policy = '-'] = /^(:|-[PNA] )(\S+) ?(\S+)?/.exec(line) ?? [];
    if (name === undefined) continue;
    const chain = chains.get(name) ?? { policy: '-', rules: [] };
    chains.set(name, chain);
    if (kind === '-A ') chain.rules.push(line.trimEnd());
    else chain.policy = policy;
  }
  return chains;
}

function* linesWith(word: string, text: string): Generator<string> {
  for (let at = text.indexOf(word); at >= 0;) {
    const end = text.indexOf('\n', at);
    yield text.slice(text.lastIndexOf('\n', at) + 1, end < 0 ? undefined : end);
    at = end < 0 ? end : text.indexOf(word, end);
  }
}

function parseChain({ rules }: ChainText, at: ChainId, isChain: (name: string) => boolean): Rule[] {
  return rules.map((line, place) => {
    try {
      return parseIptablesRule(line, at, place + 1, isChain);
    } catch (cause) {
      throw new Error(`${chainLabel(at)} rule ${place + 1} cannot be read: ${messageOf(cause)}`, { cause });
    }
  });
}

const noElements = (): Promise<undefined> => Promise.resolve(undefined);

/** In a dump this long, searching for the few chains that flows visit is cheaper than indexing all. */
const LONG_DUMP = 2 ** 20;
const MAX_SEARCHES = 100;

/** A table that was dumped whole. A chain is parsed when it is first asked for. */
export function iptablesTable(id: TableId, text: string): Table {
  const isLong = text.length > LONG_DUMP;
  let indexed: Map<string, ChainText> | undefined;
  let searches = 0;
  const all = (): Map<string, ChainText> => (indexed ??= index(text.split('\n')));
  const find = (name: string): ChainText | undefined =>
    (isLong && !indexed && searches++ < MAX_SEARCHES ? index(linesWith(name, text)) : all()).get(name);
  // No extension has a dash in its name.
  const isChain = (name: string): boolean => (isLong && name.includes('-')) || find(name) !== undefined;
  return {
    ...id,
    baseChains: baseChains(id, (name) => find(name)?.policy),
    get chainNames() {
      return [...all().keys()];
    },
    elements: noElements,
    rules: memoized((name) => {
      const chain = name === '' ? undefined : find(name);
      return chain && parseChain(chain, { ...id, chain: name }, isChain);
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
      const own = builtInChains.has(name) ? text : await read(name);
      if (typeof own !== 'string') return own;
      const chain = index(own.split('\n')).get(name);
      return chain && parseChain(chain, { ...id, chain: name }, () => true);
    }),
  };
}
