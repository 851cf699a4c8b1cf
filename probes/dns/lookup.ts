import { defineCheck, skip } from '../check.ts';
import type { Evidence } from '../finding.ts';
import { wayOut, wayOutEvidence } from '../flows/way-out.ts';
import { dnsService } from '../node/cluster.ts';
import { clusterLookups, endpointLookups, isAnswered, type Lookups } from './facts/lookups.ts';

const causes = [
  'dns.cluster-address',
  'dns.dnsmasq-upstream',
  'proxy.untranslated',
  'proxy.no-endpoints',
  'proxy.stale-endpoints',
  'firewall.blocked-flow',
  'route.blocked-flow',
  'route.flannel-peers',
  'sysctl.ip-forward',
  'sysctl.rp-filter',
  'conntrack.table-full',
];

function tally(source: string, { results }: Lookups): Evidence {
  const counts = [...new Set(results)].map((kind) => `${results.filter((it) => it === kind).length} ${kind}`);
  return { source, text: counts.sort().join(', ') };
}

export const lookup = defineCheck({
  id: 'dns.lookup',
  title: "The cluster DNS answers this node's lookups",
  about:
    "The agent asks the kubelet's cluster DNS address for the `kubernetes` Service six times, because one lookup can " +
    'pass where most fail. After a failure it asks the DNS pods directly, to name the one that fails. A broken node ' +
    'makes the healthy ones lose lookups, so a failure is info; it is a warning only when all fail and once worked.',
  quietOn: [
    'An IPv6 cluster, where the name has no IPv4 address',
    "A cloud's metadata address, which is never dialled",
  ],
  symptoms: [
    'connection timed out; no servers could be reached',
    'no servers could be reached',
    'lookup … on …:53: …i/o timeout',
    'lookup … on …:53: no such host',
    'Temporary failure in name resolution',
    'Could not resolve host',
  ],
  async run(facts) {
    const { name, servers, onceWorked } = await facts.get(clusterLookups);
    const results = servers.flatMap((it) => it.results);
    if (results.length === 0) return skip('the cluster DNS is a cloud metadata address, which nodenet never dials');
    const failing = servers.find((it) => !it.results.every(isAnswered));
    if (!failing) return [];

    const [endpoints = [], service, way] = await Promise.all([
      facts.ifKnown(endpointLookups),
      facts.ifKnown(dnsService),
      wayOut(facts, { dst: failing.server, protocol: 'udp', dport: 53 }),
    ]);
    const podAt = (address: string): string => {
      const node = service?.slices.flatMap((it) => it.endpoints).find((it) => it.address === address)?.nodeName;
      return `the DNS pod ${address}${node ? ` on ${node}` : ''}`;
    };
    const silent = endpoints.filter((it) => !it.results.every(isAnswered)).map(({ server }) => podAt(server));
    const failures = results.filter((result) => !isAnswered(result));
    const allFail = failures.length === results.length;
    const remote = silent.length > 0 ? silent.join(' and ') : 'the DNS pods';
    let advice = `Look at ${remote}, and at the findings of the node at that end.`;
    if (typeof way !== 'string') advice = "This node stops its own lookups: see the evidence. Pods' go another way.";
    if (failures.every((result) => result === 'no such name')) {
      advice = `The server does not know ${name} See that the kubelet's clusterDomain is the zone that it serves.`;
    }
    return [
      {
        subject: 'cluster DNS',
        severity: allFail && onceWorked ? 'warning' : 'info',
        summary:
          `${allFail ? 'All' : 'Some'} of this node's lookups at the cluster DNS ${failing.server} fail` +
          (silent.length > 0 && typeof way === 'string' ? `, at ${remote}` : ''),
        impact: [`lookups in this node's pods are likely to fail ${allFail ? 'too' : 'or be slow some of the time'}`],
        evidence: [
          ...servers.filter((it) => it.results.length > 0).map((it) => tally(`${name} at ${it.server}`, it)),
          ...endpoints.map((it) => tally(podAt(it.server), it)),
          wayOutEvidence(way),
        ],
        remedy: { text: advice },
        explainedBy: causes.map((check) => ({ check })),
        probed: true,
      },
    ];
  },
});
