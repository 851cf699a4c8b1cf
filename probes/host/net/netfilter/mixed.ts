// Both iptables-nft and nft can write to iptables' tables, and each shows only its own rules truly.
import * as z from 'zod';
import { BUILT_IN } from './iptables.ts';
import { type BaseChainObject, POLICIES_ONLY, type TableName } from './listing.ts';
import { baseChainsIn } from './nft.ts';

const USES_SETS = /\{"(set|map|vmap)":|"right":"@/;

const iptablesPriorities: Record<string, number[]> = {
  raw: [-300],
  mangle: [-150],
  nat: [-100, 100],
  filter: [0],
  security: [150],
};

export const isIptables = ({ family, table }: TableName): boolean =>
  family.startsWith('ip') && Object.hasOwn(iptablesPriorities, table);
export const isBuiltIn = ({ chain }: BaseChainObject): boolean => BUILT_IN.includes(chain.name);
export const usesSets = (json: unknown): boolean => USES_SETS.test(JSON.stringify(json));

/** An extension, which nft cannot show, proves that iptables wrote a part. */
export const hasExtensions = (json: unknown): boolean => JSON.stringify(json).includes('{"xt":');

/** iptables would hide it. */
export const hasOddPriority = (objects: unknown[], table: string): boolean =>
  baseChainsIn(objects).some((it) => isBuiltIn(it) && !iptablesPriorities[table]?.includes(Number(it.chain.prio)));

/** The table's other base chains stay, as chains that no hook calls. */
export function withoutBuiltIn(objects: unknown[]): unknown[] {
  return objects.filter((object) => !baseChainsIn([object]).some(isBuiltIn));
}

const ruleObject = z.object({
  rule: z.looseObject({ chain: z.string(), expr: z.array(z.record(z.string(), z.unknown())) }),
});
type RuleObject = z.infer<typeof ruleObject>;

export const rulesAmong = (objects: unknown[]): RuleObject[] =>
  objects.flatMap((object) => ruleObject.safeParse(object).data ?? []);

/** iptables gives every rule a counter. */
const isUncounted = ({ rule }: RuleObject): boolean => !rule.expr.some((part) => 'counter' in part);

/** Whether nft wrote a table that iptables-nft also prints. That would drop the sets from its rules without a word. */
export function isNative(objects: unknown[], table: string): boolean {
  if (hasExtensions(objects)) return false;
  return hasOddPriority(objects, table) || usesSets(objects) || rulesAmong(objects).some(isUncounted);
}

/** What iptables itself writes. For all else it uses an extension. */
const OF_IPTABLES =
  /^\{"(xt|counter|limit|accept|drop|return|jump|goto)"|^\{"match".*"left":(\{"&":\[)?\{"(payload|meta)"/;

/** For each chain that has any, the rules that may make iptables refuse it. */
export function suspectsIn(objects: unknown[]): Map<string, RuleObject[]> {
  const isForeign = ({ rule }: RuleObject): boolean => rule.expr.some((it) => !OF_IPTABLES.test(JSON.stringify(it)));
  const written = rulesAmong(objects).filter((it) => isForeign(it) || isUncounted(it) || usesSets(it));
  return new Map(
    [...new Set(written.map(({ rule }) => rule.chain))].map((chain) => {
      const own = written.filter(({ rule }) => rule.chain === chain);
      return [chain, own.some(isForeign) ? own.filter(isForeign) : own];
    }),
  );
}

/** The built-in chains in iptables' words, without their rules. */
export function policiesOf(objects: unknown[]): string {
  const policies = baseChainsIn(objects)
    .filter(isBuiltIn)
    .map(({ chain }) => `-P ${chain.name} ${chain.policy === 'drop' ? 'DROP' : 'ACCEPT'}\n`);
  return [POLICIES_ONLY, ...policies].join('');
}
