import { type Rule, sameTable } from '../../../packet/rule.ts';
import { entersPolicyEngine } from '../../network-policy.ts';
import type { Accept } from '../openings.ts';
import type { Method, Site } from './owner.ts';

/** Returns the rule of the base chain that decided or led to the decision. There is none where its end was reached. */
export function turningPoint({ table, base, rule, branch }: Site): Rule | undefined {
  if (rule) return branch.stack[0] ?? rule;
  // A packet that returned from the base chain met its policy without reaching its end.
  return branch.steps.find(
    (step) =>
      step.rule?.position &&
      sameTable(step.rule, table) &&
      step.rule.chain === base.chain &&
      ['RETURN', 'GOTO', 'VMAP'].includes(step.rule.target ?? ''),
  )?.rule;
}

/**
 * Whether an ACCEPT there would let pods past a guard that comes later in the chain: NetworkPolicy, or a rule that
 * keeps them from one address, as clouds have for their metadata servers.
 */
export async function skipsGuard(site: Site, accept: Accept): Promise<boolean> {
  const before = turningPoint(site);
  if (!before || site.base.hook !== 'forward') return false;
  const guardsAddress = ({ target, selector }: Rule): boolean =>
    ['DROP', 'REJECT'].includes(target ?? '') && selector.dst !== undefined;
  return ((await site.table.rules(site.base.chain)) ?? [])
    .filter(({ position }) => position > before.position)
    .some((rule) => entersPolicyEngine(rule) || (accept.dst === undefined && guardsAddress(rule)));
}

/**
 * Just ahead of the deciding rule, or of the jump to it, so that all that came before still applies: NetworkPolicy
 * above all. Never in another's chain, which its owner would write again.
 */
export const aheadInBaseChain: Method['place'] = async (site, accept) =>
  (await skipsGuard(site, accept)) ? undefined : { site, accept, chain: site.base.chain, before: turningPoint(site) };

/** How a remedy's rules outlive a reboot. */
export interface Keeping {
  text: string;
  persist: string[];
  undo: string[];
}

export const unkept: Keeping = {
  text: 'No saved firewall that holds this rule was found, so add the same wherever the rule comes from, or the fault returns with it.',
  persist: [],
  undo: [],
};
