import { addressOf, canonical, contains, familyOf, isAddress } from '../address.ts';
import { defineCheck, skip } from '../check.ts';
import type { Facts } from '../facts.ts';
import type { Evidence } from '../finding.ts';
import { isRecent } from '../node/age.ts';
import { links, listeners } from '../node/basics.ts';
import { reconfigure, settingEvidence } from '../node/kubelet/reconfigure.ts';
import { kubeletSettings } from '../node/kubelet/settings.ts';
import { isOwnEnd } from '../node/resolv-conf.ts';
import { clusterDnsAddresses } from '../node/services/core.ts';
import { serviceRules } from '../node/services/rules.ts';
import { clusterLookups, isAnswered } from './facts/lookups.ts';

const LINK_LOCAL = '169.254.0.0/16';

/** Whether anything shows that the address serves DNS, although it is not the DNS Service's. */
async function servesDns(facts: Facts, address: string): Promise<boolean> {
  const local = (await facts.get(links)).some((link) => link.addresses.some(({ cidr }) => addressOf(cidr) === address));
  const bound = [address, '*', familyOf(address) === 'ipv4' ? '0.0.0.0' : '::'];
  if (local && (await facts.get(listeners)).some((it) => it.port === 53 && bound.includes(it.address))) return true;
  if ((await (await facts.get(serviceRules)).at(address)).some(({ port }) => port === 53)) return true;
  // eBPF can redirect an address that no link or rule shows, and a metadata address cannot be tried.
  const results = (await facts.ifKnown(clusterLookups))?.find(({ server }) => server === address)?.results;
  return results !== undefined && (results.length === 0 || results.some(isAnswered));
}

/** Why pods cannot use the address, if they cannot. */
async function faultOf(facts: Facts, word: string, services: string[]): Promise<string | undefined> {
  if (!isAddress(word)) return 'is not an IP address';
  if (isOwnEnd(word)) return 'is loopback, and so the pod itself';
  const address = canonical(word);
  if (services.length === 0 || services.includes(address) || (await servesDns(facts, address))) return undefined;
  return contains(LINK_LOCAL, address) ? 'has no node-local DNS cache behind it' : 'is not the DNS Service';
}

export const clusterAddress = defineCheck({
  id: 'dns.cluster-address',
  title: 'The DNS address that the kubelet gives to pods is a DNS server',
  about:
    "The kubelet writes `clusterDNS` into every pod's resolv.conf, and nothing compares it with the DNS Service. " +
    'After a typo or a changed Service range the DNS pods are healthy and no pod on this node resolves anything. ' +
    "The Service's address comes from the API server or from kube-proxy's rules.",
  quietOn: [
    'NodeLocal DNSCache, or any other server on the node',
    'A DNS Service under another name',
    'Any address that answers for the cluster domain',
    "GKE's Cloud DNS",
  ],
  symptoms: [
    'kubelet does not have ClusterDNS IP configured',
    'MissingClusterDNS',
    'Invalid clusterDNS IP',
    'no servers could be reached',
    "can't resolve 'kubernetes.default'",
  ],
  async run(facts) {
    const kubelet = await facts.get(kubeletSettings);
    if (!kubelet.settingsKnown) return skip("the kubelet's settings cannot be seen");
    const known = (await facts.get(clusterDnsAddresses)).filter(({ origins }) => origins[0] !== 'kubelet');
    const services = [...new Set(known.map(({ address }) => address))];
    const given = kubelet.clusterDns.value;
    const judged = await Promise.all(
      given.map(async (word) => ({ word, fault: await faultOf(facts, word, services) })),
    );
    const wrong = judged.filter(({ fault }) => fault !== undefined);
    if (wrong.length === 0 && services.length === 0) return skip("the DNS Service's address is not known");
    if (wrong.length === 0 && given.length > 0) return [];

    const good = given.filter((word) => !wrong.some((it) => it.word === word));
    const right = good.length > 0 ? good : services.slice(0, 1);
    const nodeLocal = wrong.some(({ word }) => isAddress(word) && contains(LINK_LOCAL, word));
    const then = "Then recreate this node's pods, which keep the old address.";
    const service = known
      .slice(0, 1)
      .map(({ name, address }): Evidence => ({ source: `Service ${name}`, text: address }));
    const faults = wrong.map(({ word, fault = '' }) => `${word} ${fault}`).join('; ');
    let remedy = { text: `Set the kubelet's clusterDNS to the DNS Service's address, and restart it. ${then}` };
    if (nodeLocal)
      remedy = { text: "Get this node's node-local-dns pod running. If the cluster has none: " + remedy.text };
    else if (right.length > 0) remedy = await reconfigure(facts, 'clusterDns', right, then);
    const severity = given.length > 0 && good.length === 0 ? 'critical' : 'warning';
    // The cache is a pod, and so starts after the kubelet.
    const starting = nodeLocal && (await isRecent(facts));
    return [
      {
        subject: 'kubelet clusterDNS',
        severity: starting ? 'info' : severity,
        summary: faults
          ? `The kubelet gives pods a nameserver that cannot work: ${faults}`
          : 'The kubelet names no cluster DNS',
        impact: [
          good.length > 0 ? "lookups in this node's pods may be slow" : "this node's pods cannot resolve cluster names",
        ],
        evidence: [settingEvidence(kubelet, 'clusterDns'), ...service],
        remedy,
      },
    ];
  },
});
