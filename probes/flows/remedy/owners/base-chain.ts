import { type Rule, sameTable } from '../../../packet/rule.ts';
import { holdsGuard, rulesFrom } from './guards.ts';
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
 * Just ahead of the deciding rule, or of the jump to it, so that all that came before still applies: NetworkPolicy
 * above all. Never in another's chain, which its owner would write again.
 */
export const aheadInBaseChain: Method['place'] = async (site, accept) => {
  const before = turningPoint(site);
  const skips = await holdsGuard(site, await rulesFrom(site, before), accept);
  return skips ? undefined : { site, accept, chain: site.base.chain, before };
};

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
