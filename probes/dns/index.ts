import type { Area, Outline } from '../check.ts';
import { kubeletResolvConf } from '../node/resolv-conf.ts';
import { clusterAddress } from './cluster-address.ts';
import { dnsmasqUpstream } from './dnsmasq-upstream.ts';
import { lookup } from './lookup.ts';
import { loopbackResolver } from './loopback-resolver.ts';
import { nameserverLimit } from './nameserver-limit.ts';
import { noNameserver } from './no-nameserver.ts';
import { resolvConf } from './resolv-conf.ts';
import { searchWildcard } from './search-wildcard.ts';

const resolvers: Outline = {
  name: "the kubelet's resolv.conf",
  async lines(facts) {
    const { nameservers, search } = await facts.get(kubeletResolvConf);
    return [
      ...nameservers.map(({ address }) => `nameserver ${address}`),
      ...search.map((domain) => `search ${domain}`),
    ];
  },
};

export const dns: Area = {
  // The last is nearly always a red herring, and must come after every other finding.
  checks: [
    resolvConf,
    clusterAddress,
    dnsmasqUpstream,
    loopbackResolver,
    noNameserver,
    searchWildcard,
    lookup,
    nameserverLimit,
  ],
  outlines: [resolvers],
};
