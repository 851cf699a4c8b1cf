import t from 'tap';
import { podOverlap } from '../../probes/route/pod-overlap.ts';
import { kubeletFiles, running, scratch, writeTree } from '../lab/host.ts';
import { needsRoot } from '../lab/namespace.ts';
import { stageNode } from '../lab/node.ts';
import { inspector } from '../proxy/inspector.ts';

t.setTimeout(600_000);

const config = (plugin) => ({
  '/etc/cni/net.d/10-lab.conflist': JSON.stringify({ cniVersion: '1.0.0', name: 'lab', plugins: [plugin] }),
});
const hostLocal = (type, subnet) => config({ type, ipam: { type: 'host-local', subnet } });
const flannel = (network) => ({
  ...config({ type: 'flannel' }),
  '/run/flannel/subnet.env': `FLANNEL_NETWORK=${network}\nFLANNEL_SUBNET=10.244.1.1/24\nFLANNEL_MTU=1450\nFLANNEL_IPMASQ=true\n`,
});
const resolver = (address) => ({ ...flannel('10.244.0.0/16'), '/etc/resolv.conf': `nameserver ${address}\n` });

// The node is 10.77.0.11/24 behind 10.77.0.1, its pods are in 10.244.1.0/24, and its peer's in 10.244.2.0/24.
const cases = [
  ['ranges that are apart', resolver('192.0.2.53')],
  ['the cluster DNS as the resolver', resolver('10.96.0.10')],
  ['a resolver that listens on the pod bridge', resolver('10.244.1.1')],
  ["AWS's pods on the node's network", hostLocal('aws-cni', '10.77.0.0/24')],
  ['macvlan', hostLocal('macvlan', '10.77.0.0/24')],
  ['an unknown network that shares addresses', hostLocal('acme', '10.77.0.0/24')],
  [
    "a resolver in this node's pod subnet",
    resolver('10.244.1.53'),
    { severity: 'critical', summary: 'The pod range 10.244.0.0/16 swallows the upstream resolver, 10.244.1.53' },
  ],
  [
    "a resolver in a peer's pod subnet",
    resolver('10.244.2.53'),
    { severity: 'critical', evidence: [{}, { source: '/etc/resolv.conf:1' }, { text: /dev flannel.1/ }] },
  ],
  [
    'a resolver elsewhere in the range',
    resolver('10.244.200.53'),
    { severity: 'warning', impact: [/10.244.200.53 are not masqueraded/] },
  ],
  [
    "a range that holds the node's network",
    flannel('10.0.0.0/8'),
    { subject: '10.0.0.0/8', severity: 'warning', summary: /overlaps the default gateway, 10.77.0.1$/ },
  ],
  [
    "a bridge subnet that is the node's network",
    hostLocal('bridge', '10.77.0.0/24'),
    { severity: 'critical', impact: [/pods look for it on cni0/] },
  ],
  [
    'a range that holds the ClusterIPs',
    hostLocal('ptp', '10.96.0.0/12'),
    { severity: 'warning', summary: /overlaps the ClusterIP, 10.96.0.1$/ },
  ],
];

t.test('on real routes', { skip: needsRoot('iptables-nft', 'ipset'), timeout: 300_000 }, async (t) => {
  const lab = await stageNode(t, { network: 'vxlan' });
  const node = inspector(lab.node);
  const problems = (files, host) =>
    node.problems(podOverlap, { host, root: writeTree(scratch(t), { ...kubeletFiles, ...files }) });
  for (const [name, files, wanted] of cases)
    t.match(await problems(files), wanted ? { length: 1, 0: wanted } : { length: 0 }, name);

  const processes = [running('kube-apiserver', { 'service-cluster-ip-range': '10.240.0.0/12' })];
  t.match(await problems(flannel('10.244.0.0/16'), { processes }), [
    { summary: /overlaps the Service range, 10.240.0.0\/12$/ },
  ]);

  const calico = config({ type: 'calico', ipam: { type: 'calico-ipam' } });
  await lab.node.sh('ipset create cali40all-ipam-pools hash:net; ipset add cali40all-ipam-pools 10.244.0.0/16');
  t.same(await problems(calico), [], "an ipset in the shape of Calico's pools");
  await lab.node.sh('ipset add cali40all-ipam-pools 10.64.0.0/12');
  t.same(await problems(calico), [], "a disabled pool over the nodes' network");
  await lab.node.sh('ipset create cali40masq-ipam-pools hash:net; ipset add cali40masq-ipam-pools 10.64.0.0/12');
  t.match(await problems(calico), [{ subject: '10.64.0.0/12', severity: 'warning' }]);
  await lab.node.sh('ipset rename cali40all-ipam-pools cali40network-ip-pools');
  t.match(await problems(calico), [{ subject: '10.64.0.0/12' }], "the set's name in newer releases");

  await lab.node.sh('ip address add 10.244.1.99/32 dev eth0');
  t.match(await problems(flannel('10.244.0.0/16')), [{ remedy: { text: /^Remove 10.244.1.99\/32 from the node/ } }]);
  await lab.node.sh('ip address del 10.244.1.99/32 dev eth0');

  await lab.node.sh('ip route replace default via 10.244.1.254');
  t.same(await problems(flannel('10.244.0.0/16')), [], 'a pod bridge that is on the LAN');
});
