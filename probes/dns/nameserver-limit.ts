import { familyOf, isAddress } from '../address.ts';
import { defineCheck } from '../check.ts';
import type { Facts } from '../facts.ts';
import type { Problem } from '../finding.ts';
import { podNetwork } from '../node/pods/network.ts';
import { kubeletResolvConf, MAX_NAMESERVERS, type ResolvConf } from '../node/resolv-conf.ts';

// A pod may have 32, and the cluster's own take three.
const MAX_SEARCH_DOMAINS = 29;

async function tooManyServers(facts: Facts, { path, nameservers }: ResolvConf): Promise<Problem[]> {
  const cut = nameservers.slice(MAX_NAMESERVERS);
  if (cut.length === 0) return [];
  const network = await facts.ifKnown(podNetwork);
  const podFamilies = [...(network?.subnets ?? []), ...(network?.pods ?? []).map((pod) => pod.address)].map(familyOf);
  const usable = ({ address }: { address: string }): boolean =>
    isAddress(address) && podFamilies.includes(familyOf(address));
  const harmful = cut.some(usable) && !nameservers.slice(0, MAX_NAMESERVERS).some(usable);
  return [
    {
      subject: path,
      severity: harmful ? 'warning' : 'info',
      summary: harmful
        ? `Pods get only the first three nameservers of ${path}, and can use none of them`
        : `Pods get only the first three of the ${nameservers.length} nameservers in ${path}, which is harmless`,
      impact: [
        harmful
          ? 'a CoreDNS pod on this node cannot resolve outside names, as pods have no address of that family'
          : "pods have the event 'Nameserver limits were exceeded'; if one fails, the cause is something else",
      ],
      evidence: nameservers.map(({ address, line }, index) => ({
        source: `${path}:${line}`,
        text: `nameserver ${address}${index < MAX_NAMESERVERS ? '' : ' (left out)'}`,
      })),
      remedy: { text: "Make the kubelet's resolvConf a file with at most three nameservers, which pods can reach." },
    },
  ];
}

function tooManyDomains({ path, search }: ResolvConf): Problem[] {
  if (search.length <= MAX_SEARCH_DOMAINS) return [];
  return [
    {
      subject: `${path} search`,
      severity: 'info',
      summary: `Pods get only ${MAX_SEARCH_DOMAINS} of the ${search.length} search domains in ${path}`,
      impact: ['short names in the domains that are left out do not resolve in pods'],
      evidence: [{ source: path, text: `left out: ${search.slice(MAX_SEARCH_DOMAINS).join(' ')}` }],
      remedy: { text: "Make the kubelet's resolvConf a file with only the search domains that pods need." },
    },
  ];
}

export const nameserverLimit = defineCheck({
  id: 'dns.nameserver-limit',
  title: "The kubelet's resolv.conf fits in a pod's",
  about:
    'The kubelet keeps three nameservers and 32 search domains, and writes an event on every pod about the rest. ' +
    'That event is nearly always a red herring beside a real fault, so this is info. It is a warning only when pods ' +
    'can use none of the three that are kept, and could use one that is left out.',
  quietOn: ['Three nameservers or fewer', 'More in `/etc/resolv.conf` while the kubelet reads another file'],
  symptoms: [
    'Nameserver limits were exceeded, some nameservers have been omitted',
    'Nameserver limits were exceeded',
    'Nameserver limits exceeded',
    'Search Line limits were exceeded',
    'DNSConfigForming',
  ],
  async run(facts) {
    const file = await facts.get(kubeletResolvConf);
    return [...(await tooManyServers(facts, file)), ...tooManyDomains(file)];
  },
});
