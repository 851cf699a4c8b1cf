import type { Check } from '../check.ts';
import { defineFact } from '../facts.ts';
import { firewall } from './firewall.ts';
import { modules, sysctls } from './kernel.ts';
import { leftovers, ports, ranges, resolver } from './machine.ts';
import type { Plan } from './plan.ts';

export { describePlan, planLike, usualPlan } from './plan.ts';

/** The checks of a machine that has yet to join. They are not among a node's checks, because each needs a plan. */
export function preflightChecks(plan: Plan): Check[] {
  return Object.entries({ firewall, sysctls, modules, ports, leftovers, resolver, ranges }).map(([name, judge]) => ({
    ...{ id: `preflight.${name}`, title: name, about: '', quietOn: [], symptoms: [] },
    run: (facts) => facts.get(defineFact((host) => judge(plan, facts, host))),
  }));
}
