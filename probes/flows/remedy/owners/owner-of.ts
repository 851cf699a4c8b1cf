import type { Host } from '../../../host/host.ts';
import { turningPoint } from './base-chain.ts';
import { damagedRule } from './damaged.ts';
import { docker } from './docker.ts';
import { firewalld } from './firewalld.ts';
import { holdsGuard, rulesFrom } from './guards.ts';
import { behindGuards, iptablesMethod } from './iptables.ts';
import { nftMethod } from './nftables.ts';
import type { Owner, Site } from './owner.ts';
import { savedFile } from './saved-files.ts';
import { ufw } from './ufw.ts';

/** Felix puts its rules back on top within seconds, so no rule of ours can get ahead of them. */
function calico({ table, rule }: Site): Owner | undefined {
  if (table.table !== 'calico' && !rule?.chain.startsWith('cali-')) return undefined;
  return {
    name: 'Calico',
    evidence: { source: 'owner', text: 'Calico' },
    methods: [],
    advice:
      "Calico writes this rule. Look at this node's HostEndpoint and the GlobalNetworkPolicies that select it, and at calico-node's log.",
  };
}

export async function ownerOf(host: Host, site: Site): Promise<Owner> {
  const plain = site.table.store === 'nftables' ? nftMethod() : iptablesMethod();
  const found =
    calico(site) ??
    (await damagedRule(site)) ??
    (await firewalld(site, plain)) ??
    (await ufw(site)) ??
    (await savedFile(host, site)) ??
    (await docker(site));
  const owner = found ?? {
    evidence: { source: 'owner', text: 'unknown: not firewalld, ufw, Docker or a saved rules file' },
    methods: [plain],
  };
  const movable =
    site.table.store !== 'nftables' &&
    owner.methods.length > 0 &&
    (await holdsGuard(site, await rulesFrom(site, turningPoint(site)), {}));
  return movable ? { ...owner, methods: [...owner.methods, behindGuards] } : owner;
}
