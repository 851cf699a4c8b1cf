import t from 'tap';
import { clusterAddress } from '../../probes/dns/cluster-address.ts';
import { Absent } from '../../probes/errors.ts';
import { clusterDnsAddresses } from '../../probes/node/services/core.ts';
import { serviceRules } from '../../probes/node/services/rules.ts';
import { needsRoot } from '../lab/namespace.ts';
import { stageNode } from '../lab/node.ts';
import { runRemedy } from '../sysctl/remedies.ts';
import { judgeCases, KUBELET_CONFIG, link } from '../sysctl/verdict.ts';

const config = (addresses) => ({
  [KUBELET_CONFIG]: `kind: KubeletConfiguration\nclusterDNS:\n${addresses.map((it) => `- ${it}\n`).join('')}clusterDomain: cluster.local\n`,
});

function node(addresses, { origin = 'api', otherServices = [], ...host } = {}) {
  const given = [
    [clusterDnsAddresses, [{ name: 'kube-system/kube-dns', address: '10.96.0.10', origins: [origin] }]],
    [serviceRules, { at: (address) => otherServices.filter((it) => it.address === address) }],
  ];
  return {
    files: config(addresses),
    given,
    host: { lookUp: ['timeout'], clock: { now: 3_600_000, bootedAt: 0 }, ...host },
  };
}

const justBooted = { clock: { now: 30_000, bootedAt: 0 } };
const CACHE = '169.254.20.10';
const cacheLink = { links: [link('nodelocaldns', `${CACHE}/32`)] };

t.test('judges each address', (t) =>
  judgeCases(t, clusterAddress, [
    ['a typo', node(['10.69.0.10']), 'critical'],
    ['not an address', node(['10.96.0.1O']), 'critical'],
    ['loopback', node(['127.0.0.53']), 'critical'],
    ['a server that does not know the cluster', node(['10.0.0.2'], { lookUp: ['no such name'] }), 'critical'],
    [
      'a Service that is not DNS',
      node(['10.96.0.1'], { otherServices: [{ address: '10.96.0.1', port: 443 }] }),
      'critical',
    ],
    ['a node-local cache that is down', node([CACHE], cacheLink), 'critical'],
    ['one that is still to start', node([CACHE], justBooted), 'info'],
    ['a typo just after boot', node(['10.69.0.10'], justBooted), 'critical'],
    ['one wrong of two', node(['10.96.0.11', '10.96.0.10']), 'warning'],
    ['none', node([]), 'warning'],
    ['right, though it does not answer', node(['10.96.0.10']), 'pass'],
    ['a node-local cache', node([CACHE], { ...cacheLink, listeners: [{ address: CACHE, port: 53 }] }), 'pass'],
    ['another DNS Service', node(['10.96.0.53'], { otherServices: [{ address: '10.96.0.53', port: 53 }] }), 'pass'],
    ['an address that answers', node([CACHE], { lookUp: ['answered'] }), 'pass'],
    [
      'one that may not be dialled',
      node(['10.0.0.2'], { lookUp: () => Promise.reject(new Absent('metadata')) }),
      'pass',
    ],
    ['nothing to compare it with', node(['10.96.0.10'], { origin: 'kubelet' }), 'skipped'],
  ]),
);

t.test(
  "finds a typo by kube-proxy's rules alone, and the remedy mends it",
  { skip: needsRoot('iptables') },
  async (t) => {
    const lab = await stageNode(t, { files: config(['10.96.0.11']) });
    const [finding] = (await lab.check('--only', 'dns.cluster-address')).findings;
    t.match(finding, { severity: 'critical', summary: /10.96.0.11 is not the DNS Service/ });
    await runRemedy(lab.node, lab.root, finding.remedy.commands);
    t.match(await lab.check('--only', 'dns.cluster-address'), { status: 'ok', checks: [{ status: 'pass' }] });
  },
);
