import { sameTable } from '../../../packet/rule.ts';
import type { Method } from './owner.ts';

/**
 * Just ahead of the deciding rule, or of the jump to it, so that all that came before still applies: NetworkPolicy
 * above all. Never in another's chain, which its owner would write again.
 */
export const aheadInBaseChain: Method['place'] = (site, accept) => {
  const { table, base, rule, branch } = site;
  // A packet that returned from the base chain met its policy without reaching its end.
  const exit = branch.steps.find(
    (step) =>
      step.rule?.position &&
      sameTable(step.rule, table) &&
      step.rule.chain === base.chain &&
      ['RETURN', 'GOTO', 'VMAP'].includes(step.rule.target ?? ''),
  )?.rule;
  return Promise.resolve({ site, accept, chain: base.chain, before: rule ? (branch.stack[0] ?? rule) : exit });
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
