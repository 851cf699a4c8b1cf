import type { Rule } from '../../../packet/rule.ts';
import { entersPolicyEngine } from '../../network-policy.ts';
import { afterUnit, iptablesMethod } from './iptables.ts';
import { type Method, opening, type Owner, type Site } from './owner.ts';

const USER_CHAIN = 'DOCKER-USER';

const refuses = ({ target }: Rule): boolean => target === 'DROP' || target === 'REJECT';

const inForward = iptablesMethod(afterUnit('docker.service'));

/** The chain that Docker leaves to the operator. It comes first in FORWARD, so it must not cut out NetworkPolicy. */
const inUserChain: Method = {
  ...inForward,
  async place(site, accept) {
    const rules = (await site.table.rules(site.base.chain)) ?? [];
    const entry = rules.findIndex(({ jumps }) => jumps.includes(USER_CHAIN));
    if (entry < 0 || rules.slice(entry).some(entersPolicyEngine)) return undefined;
    // At its start, a rule for all of pods' egress would overrule what the operator has put there.
    const own = (await site.table.rules(USER_CHAIN)) ?? [];
    if (accept.dst === undefined && [...own, ...rules.slice(entry)].some(refuses)) return undefined;
    return opening(site, accept, USER_CHAIN, 'start');
  },
};

export async function docker({ table, base, rule }: Site): Promise<Owner | undefined> {
  if (table.table !== 'filter' || base.hook !== 'forward') return undefined;
  const chains = rule
    ? [rule.chain].filter((chain) => chain !== USER_CHAIN)
    : ((await table.rules(base.chain)) ?? []).flatMap(({ jumps }) => jumps);
  if (!chains.some((chain) => chain.startsWith('DOCKER'))) return undefined;
  const text = rule ? 'Docker' : 'Docker, which sets this policy when it is the one that turns on IP forwarding';
  return { name: 'Docker', evidence: { source: 'owner', text }, methods: [inUserChain, inForward] };
}
