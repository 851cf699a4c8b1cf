import { messageOf } from '../errors.ts';
import { parseIptablesRule } from './iptables-rule.ts';
import { memoized } from './memoized.ts';
import { type BaseChain, chainLabel, entryOf, type Hook, type Rule, type Table, type TableId } from './rule.ts';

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
    const [known, policy] = [entryOf(builtIn, id.table)?.[hook], policyOf(chain)];
    if (known === undefined || policy === undefined) return [];
    const priority = id.table === 'security' && id.store === 'iptables-nft' ? 150 : known;
    const type = id.table === 'nat' ? 'nat' : id.table === 'mangle' && hook === 'output' ? 'route' : 'filter';
    return [{ ...id, chain, hook, priority, type, policy: policy === 'DROP' ? 'drop' : 'accept' }];
  });
}

interface IndexedChain {
  policy: string;
  /** Pairs of offsets: the runs of lines that hold its rules. */
  runs: number[];
}

/** Finds each chain in the text of `iptables-save` or `iptables -S`, without parsing a rule. */
function index(text: string): Map<string, IndexedChain> {
  const chains = new Map<string, IndexedChain>();
  const named = (name: string): IndexedChain => {
    const chain = chains.get(name) ?? { policy: '-', runs: [] };
    chains.set(name, chain);
    return chain;
  };
  let run: { prefix: string; runs: number[] } | undefined;
  for (let start = 0, end; start < text.length; start = end + 1) {
    end = text.indexOf('\n', start);
    if (end < 0) end = text.length;
    if (run && text.startsWith(run.prefix, start)) {
      run.runs[run.runs.length - 1] = end;
      continue;
    }
    run = undefined;
    const [, kind, name, policy = '-'] = /^(:|-[PNA] )(\S+) ?(\S+)?/.exec(text.slice(start, end)) ?? [];
    if (name === undefined) continue;
    if (kind === '-A ') (run = { prefix: `-A ${name} `, runs: named(name).runs }).runs.push(start, end);
    else named(name).policy = policy;
  }
  return chains;
}

function parseChain(
  text: string,
  { runs }: IndexedChain,
  id: TableId,
  chain: string,
  isChain: (name: string) => boolean,
): Rule[] {
  const at = { ...id, chain };
  const lines = runs.flatMap((start, place) => (place % 2 === 0 ? text.slice(start, runs[place + 1]).split('\n') : []));
  return lines.map((line, place) => {
    try {
      return parseIptablesRule(line.trimEnd(), at, place + 1, isChain);
    } catch (cause) {
      throw new Error(`${chainLabel(at)} rule ${place + 1} cannot be read: ${messageOf(cause)}`, { cause });
    }
  });
}

const noElements = (): Promise<undefined> => Promise.resolve(undefined);

/** A table that was dumped whole. A chain is parsed when it is first asked for. */
export function iptablesTable(id: TableId, text: string): Table {
  const chains = index(text);
  return {
    ...id,
    baseChains: baseChains(id, (name) => chains.get(name)?.policy),
    chainNames: [...chains.keys()],
    elements: noElements,
    rules: memoized((name) => {
      const chain = chains.get(name);
      return chain && parseChain(text, chain, id, name, (target) => chains.has(target));
    }),
  };
}

/** A table of which `text` holds only the built-in chains. `read` gives any other: its text, or its rules. */
export function partialIptablesTable(
  id: TableId,
  text: string,
  read: (chain: string) => Promise<string | Rule[] | undefined>,
): Table {
  const chains = index(text);
  return {
    ...id,
    baseChains: baseChains(id, (name) => chains.get(name)?.policy),
    elements: noElements,
    rules: memoized(async (name) => {
      const own = chains.has(name) ? text : await read(name);
      if (typeof own !== 'string') return own;
      const chain = index(own).get(name);
      return chain && parseChain(own, chain, id, name, () => true);
    }),
  };
}
