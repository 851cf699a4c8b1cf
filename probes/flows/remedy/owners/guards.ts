// An ACCEPT ends its base chain, so a packet that it takes meets none of the later rules. Some of those are there to
// stop pods, and a remedy must leave them in force.
import { type Rule, sameRule } from '../../../packet/rule.ts';
import { entersPolicyEngine } from '../../network-policy.ts';
import type { Accept } from '../openings.ts';
import type { Site } from './owner.ts';

/** The rules of the site's base chain from `first` on. There are none at its end. */
export async function rulesFrom({ table, base }: Site, first: Rule | undefined): Promise<Rule[]> {
  return ((await table.rules(base.chain)) ?? []).filter(({ position }) => first && position >= first.position);
}

/** It keeps packets from some addresses or ports, as clouds do for their metadata servers. */
const closesDestination = ({ target, selector, sets, text }: Rule): boolean =>
  (target === 'DROP' || target === 'REJECT') &&
  // A selector leaves out lists and ranges.
  (selector.dst !== undefined || sets.length > 0 || /\b(daddr|dports?|dst-range) /.test(text));

/**
 * Whether these rules, or the chains that they lead to, hold a guard that an ACCEPT ahead of them would skip. That is
 * NetworkPolicy, and for an ACCEPT of all destinations also a rule that closes some of them.
 */
export async function holdsGuard(
  site: Site,
  rules: Rule[],
  accept: Accept,
  seen = new Set<string>(),
): Promise<boolean> {
  if (site.base.hook !== 'forward') return false;
  for (const rule of rules.filter((it) => !site.rule || !sameRule(it, site.rule))) {
    if (entersPolicyEngine(rule) || (accept.dst === undefined && closesDestination(rule))) return true;
    // kube-proxy's chains refuse only what no Service can take.
    for (const chain of rule.jumps.filter((name) => !name.startsWith('KUBE-') && !seen.has(name))) {
      seen.add(chain);
      if (await holdsGuard(site, (await site.table.rules(chain)) ?? [], accept, seen)) return true;
    }
  }
  return false;
}
