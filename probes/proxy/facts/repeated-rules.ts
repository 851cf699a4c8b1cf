import { defineRememberedFact } from '../../facts.ts';
import { whileSame } from '../../memoized.ts';
import { ruleTables } from '../../node/services/tables.ts';
import { chainLabel, type Rule, type Table } from '../../packet/rule.ts';

const MAX_CHAINS_PER_TABLE = 40;
const MAX_DEPTH = 2;

/** kube-proxy writes these whole on every sync, and there can be tens of thousands. */
const perService = /^KUBE-(SVC|SVL|SEP|EXT|XLB|FW)-/;

/** A chain in which some rule comes more than once. */
export interface Repeats {
  /** The first copy of the rule that has the most. */
  worst: Rule;
  copies: number;
  /** Every copy, of any rule, but the first. */
  surplus: Rule[];
  /** The smallest surplus that the agent has seen in this chain. */
  least: number;
}

// The mark can change between two such tests, so the second is no copy of the first.
const returnsOnMark = ({ target, usesMark = false }: Rule): boolean => target === 'RETURN' && usesMark;

const repeatsIn = whileSame((rules: Rule[]): Omit<Repeats, 'least'> | undefined => {
  const firsts = new Map<string, { worst: Rule; copies: number }>();
  const surplus: Rule[] = [];
  for (const rule of rules) {
    if (returnsOnMark(rule)) continue;
    const first = firsts.get(rule.text);
    if (first) {
      first.copies++;
      surplus.push(rule);
    } else firsts.set(rule.text, { worst: rule, copies: 1 });
  }
  if (surplus.length === 0) return undefined;
  return { ...[...firsts.values()].reduce((a, b) => (b.copies > a.copies ? b : a)), surplus };
});

const jumpsIn = whileSame((rules: Rule[]) =>
  rules.flatMap(({ jumps }) => jumps).filter((chain) => !perService.test(chain)),
);

/** The base chains, and a bounded number of the chains nearest to them. */
async function sharedChains(table: Table): Promise<Rule[][]> {
  const depths = new Map(table.baseChains.map(({ chain }) => [chain, 0]));
  const chains: Rule[][] = [];
  for (const [chain, depth] of depths) {
    const rules = (await table.rules(chain)) ?? [];
    chains.push(rules);
    for (const next of depth < MAX_DEPTH ? jumpsIn(rules) : []) {
      if (depths.size < MAX_CHAINS_PER_TABLE && !depths.has(next)) depths.set(next, depth + 1);
    }
  }
  return chains;
}

export const repeatedRules = defineRememberedFact<Repeats[]>(async (_, facts, previous = []) => {
  // kube-proxy's own nftables table is written whole, and is slow to list.
  const tables = (await facts.get(ruleTables)).filter(({ table }) => table !== 'kube-proxy');
  const chains = (await Promise.all(tables.map(sharedChains))).flat();
  return chains
    .flatMap((rules) => repeatsIn(rules) ?? [])
    .map((repeats) => {
      const before = previous.find(({ worst }) => chainLabel(worst) === chainLabel(repeats.worst));
      return { ...repeats, least: Math.min(repeats.surplus.length, before?.least ?? Infinity) };
    });
});
