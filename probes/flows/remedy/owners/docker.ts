import { holdsGuard, rulesFrom } from './guards.ts';
import { afterUnit, iptablesMethod } from './iptables.ts';
import { type Method, opening, type Owner, type Site } from './owner.ts';

const USER_CHAIN = 'DOCKER-USER';

const inForward = iptablesMethod(afterUnit('docker.service'));

/** The chain that Docker leaves to the operator. It comes first in FORWARD, so it must not cut out a guard. */
const inUserChain: Method = {
  ...inForward,
  async place(site, accept) {
    const rules = (await site.table.rules(site.base.chain)) ?? [];
    const entry = rules.find(({ jumps }) => jumps.includes(USER_CHAIN));
    if (!entry || (await holdsGuard(site, await rulesFrom(site, entry), accept))) return undefined;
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
