import t from 'tap';
import { podNetwork } from '../../probes/node/pods/network.ts';
import { Absent } from '../../probes/errors.ts';
import { running } from '../lab/host.ts';
import {
  apiNode,
  bridge,
  calico,
  canal,
  cilium,
  conflist,
  eth0,
  flannel,
  hostLocal,
  link,
  multus,
  NET_D,
  nodeFacts,
  nodename,
  pod,
  result,
  route,
  sandbox,
  subnetEnv,
  uplinkRoutes,
} from './nodes.ts';

const cni0 = link('cni0', 'bridge', ['10.244.1.1/24']);
const port = link('veth1', 'veth', [], { master: 'cni0' });
const flannel1 = link('flannel.1', 'vxlan', ['10.244.1.0/32'], { tunnel: { port: 8472, local: '10.77.0.11' } });
const bird = { protocol: 'bird' };
const none = { length: 0 };

const nodes = {
  'flannel, with the peer behind its FDB entry': [
    {
      files: {
        ...flannel(),
        ...subnetEnv(),
        ...result('web', 'cbr0', '10.244.1.5/24', 'cni0', 'veth1'),
        ...result('gone', 'cbr0', '10.244.1.4/24', 'cni0', 'veth9'),
      },
      links: [eth0, cni0, port, flannel1],
      routes: [
        ...uplinkRoutes,
        route('10.244.1.0/24', 'cni0'),
        route('10.244.2.0/24', 'flannel.1', '10.244.2.0'),
        route('10.9.0.0/24', 'eth0', '10.77.0.1'),
      ],
      host: {
        neighbours: [{ address: '10.244.2.0', device: 'flannel.1', mac: 'aa' }],
        tunnelEndpoints: [{ mac: 'aa', remote: '10.77.0.12' }],
      },
    },
    {
      cni: 'flannel',
      plugins: ['flannel', 'portmap'],
      subnets: ['10.244.1.0/24'],
      clusterRanges: ['10.244.0.0/16'],
      pods: {
        length: 1,
        0: {
          address: '10.244.1.5',
          device: 'cni0',
          port: 'veth1',
          name: 'kube-system/web',
          settled: true,
          observed: true,
        },
      },
      remotes: { length: 1, 0: { subnet: '10.244.2.0/24', node: '10.77.0.12', device: 'flannel.1', observed: true } },
      tunnels: [{ kind: 'vxlan', port: 8472, overhead: 50 }],
    },
  ],
  "Calico on IPIP, whatever the Node's podCIDR": [
    {
      files: { ...calico(), ...nodename() },
      nodes: [
        apiNode('node1', '10.77.0.11', { podCidrs: ['10.244.1.0/24'] }),
        apiNode('node2', '10.77.0.12', { podCidrs: ['10.244.2.0/24'] }),
      ],
      links: [eth0, link('cali01', 'veth'), link('tunl0', 'ipip')],
      routes: [
        route('192.168.1.0/26', undefined, undefined, { type: 'blackhole', ...bird }),
        route('192.168.1.5/32', 'cali01'),
        route('192.168.2.0/26', 'tunl0', '10.77.0.12', bird),
      ],
    },
    {
      cni: 'calico',
      subnets: ['192.168.1.0/26'],
      pods: [{ address: '192.168.1.5', device: 'cali01' }],
      remotes: { length: 1, 0: { subnet: '192.168.2.0/26', node: '10.77.0.12', nodeName: 'node2' } },
      tunnels: [{ protocol: 'ipip', overhead: 20 }],
    },
  ],
  "ptp over IPv6, whose gateway has a route on the pod's veth": [
    {
      files: bridge({ type: 'ptp', ipam: hostLocal('fd00:1::/64') }),
      links: [link('veth1', 'veth', ['fd00:1::1/128'])],
      routes: [route('fd00:1::1/128', 'veth1', undefined, { protocol: 'kernel' }), route('fd00:1::2/128', 'veth1')],
    },
    { pods: { length: 1, 0: { address: 'fd00:1::2' } } },
  ],
  "the result of an earlier sandbox, whose veth's name the pod has again": [
    {
      files: calico(),
      links: [link('cali01', 'veth')],
      host: {
        cniAttachments: [6, 5].map((n) => ({
          sandbox: `id${n}`,
          pod: 'shop/db-0',
          addresses: [`192.168.1.${n}`],
          links: ['cali01'],
          modifiedAt: n,
        })),
      },
    },
    { pods: { length: 1, 0: { address: '192.168.1.6' } } },
  ],
  'Calico on eBPF, with an idle tunl0': [
    { files: calico(), links: [link('bpfin.cali', 'veth'), link('tunl0', 'ipip')] },
    { dataplane: 'ebpf', tunnels: none },
  ],
  Canal: [
    { files: { ...canal, ...subnetEnv() }, links: [flannel1] },
    { cni: 'canal', subnets: ['10.244.1.0/24'], tunnels: [{ port: 8472 }] },
  ],
  'Multus over Cilium': [
    { files: { ...multus(), ...cilium } },
    { cni: 'cilium', plugins: ['multus', 'cilium-cni'], dataplane: 'ebpf' },
  ],
  'Cilium chained after AWS': [
    { files: { [`${NET_D}/05.conflist`]: conflist('aws', { type: 'aws-cni' }, { type: 'cilium-cni' }) } },
    { cni: 'aws', dataplane: 'ebpf', cloudAddresses: true },
  ],
  macvlan: [{ files: { [`${NET_D}/05.conflist`]: conflist('lan', { type: 'macvlan' }) } }, { dataplane: 'direct' }],
  'a leftover config before the real one': [
    { files: { ...calico(), ...bridge() }, links: [cni0] },
    { cni: 'bridge', bridge: { name: 'cni0' } },
  ],
  'a broken config, by the bridge and its neighbours': [
    {
      files: { [`${NET_D}/10.conflist`]: '{' },
      links: [cni0, port],
      host: { neighbours: [{ address: '10.244.1.7', device: 'cni0', mac: 'aa' }] },
    },
    { cni: 'bridge', subnets: ['10.244.1.0/24'], pods: [{ address: '10.244.1.7', observed: true }] },
  ],
  'a runtime config that is no TOML': [
    { files: { '/etc/containerd/config.toml': '[' }, links: [cni0] },
    { subnets: ['10.244.1.0/24'] },
  ],
  'no pod yet, and a peer that only the API server names': [
    {
      files: bridge(),
      nodes: [
        apiNode('node1', '10.77.0.11', { podCidrs: ['10.244.1.0/24'] }),
        apiNode('node2', '10.77.0.12', { podCidrs: ['10.244.2.0/24'] }),
      ],
    },
    {
      bridgeName: 'cni0',
      pods: [{ address: '10.244.1.2', observed: false }],
      remotes: [{ subnet: '10.244.2.0/24', node: '10.77.0.12', observed: false }],
    },
  ],
  'a pod that is going, after one that stays': [
    {
      files: bridge(),
      links: [cni0],
      sandboxes: [sandbox('a', '10.244.1.2'), sandbox('b', '10.244.1.3')],
      pods: [pod('a', '10.244.1.2', { deleting: true }), pod('b', '10.244.1.3')],
    },
    {
      pods: [
        { address: '10.244.1.3', settled: true },
        { address: '10.244.1.2', settled: false },
      ],
    },
  ],
  "kube-proxy's range, where it holds this node's": [
    { files: bridge(), programs: [running('kube-proxy', { 'cluster-cidr': '10.244.0.0/16,fd00::/56' })] },
    { clusterRanges: { length: 1, 0: '10.244.0.0/16' } },
  ],
};

for (const [name, [node, expected]] of Object.entries(nodes)) {
  await t.test(name, async (t) => t.match(await nodeFacts(t, node).get(podNetwork), expected));
}

await t.test('it is absent on a machine with no sign of pods', (t) =>
  t.rejects(nodeFacts(t, { kubelet: false }).get(podNetwork), Absent),
);
