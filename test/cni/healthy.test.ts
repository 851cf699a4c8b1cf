import t from 'tap';
import { configInUse } from '../../probes/node/cni/config-in-use.ts';
import { runtimeSettings } from '../../probes/node/cni/runtime-settings.ts';
import { kubeletFiles, stagedFacts } from '../lab/host.ts';
import { cni } from '../../probes/cni/index.ts';
import {
  bridgePlugin,
  calicoPlugin,
  conflist,
  flannelPlugin,
  hostLocal,
  installed,
  multus,
  NET_D,
  nodeFacts,
  nodename,
  runArea,
  subnetEnv,
} from './nodes.ts';

const K3S = '/var/lib/rancher/k3s';
const SNAP = '/var/snap/microk8s';
const standard = ['bridge', 'ptp', 'host-local', 'loopback', 'portmap'];
const calico = (more) => conflist('k8s-pod-network', calicoPlugin({ kubernetes: {}, ...more }));
const withOwn = (type, program, more = {}) => ({
  files: {
    [`${NET_D}/10-net.conflist`]: conflist('net', { type, ...more }),
    ...installed('/opt/cni/bin', type, ...standard),
  },
  programs: program ? [program] : [],
});

// Each is laid out as its upstream lays it out, and gives the config that is in use.
const nodes = {
  'k3s with its own flannel, and a leftover in the usual folder': [
    `${K3S}/agent/etc/cni/net.d/10-flannel.conflist`,
    {
      files: {
        [`${K3S}/agent/etc/cni/net.d/10-flannel.conflist`]: conflist('cbr0', flannelPlugin()),
        [`${NET_D}/10-calico.conflist`]: calico(),
        ...subnetEnv(),
        ...installed(`${K3S}/data/0123/bin`, 'cni'),
        ...Object.fromEntries(
          ['flannel', ...standard].map((type) => [`${K3S}/data/cni/${type}`, { link: `${K3S}/data/0123/bin/cni` }]),
        ),
      },
      programs: ['k3s-server'],
    },
  ],
  'k3s with Calico, and its old flannel folder': [
    `${NET_D}/10-calico.conflist`,
    {
      files: {
        [`${K3S}/agent/etc/containerd/config.toml`]: 'version = 2\n[plugins."io.containerd.grpc.v1.cri"]\n',
        [`${K3S}/agent/etc/cni/net.d/10-flannel.conflist`]: conflist('cbr0', flannelPlugin()),
        [`${NET_D}/10-calico.conflist`]: calico(),
        ...nodename(),
        ...installed('/opt/cni/bin', 'calico', 'calico-ipam', 'loopback'),
      },
      programs: ['k3s-agent', 'calico-node'],
    },
  ],
  'RKE2 with Canal': [
    `${NET_D}/10-canal.conflist`,
    {
      files: {
        [`${NET_D}/10-canal.conflist`]: calico({ ipam: hostLocal('usePodCidr') }),
        ...nodename(),
        ...installed('/opt/cni/bin', 'calico', ...standard),
      },
      programs: ['rke2', 'calico-node', 'flanneld'],
    },
  ],
  MicroK8s: [
    `${SNAP}/current/args/cni-network/10-calico.conflist`,
    {
      files: {
        [`${SNAP}/current`]: { link: '7394' },
        [`${SNAP}/7394/args/cni-network/10-calico.conflist`]: calico({
          nodename_file: `${SNAP}/current/var/lib/calico/nodename`,
        }),
        [`${SNAP}/7394/var/lib/calico/nodename`]: 'node1',
        ...installed(`${SNAP}/7394/opt/cni/bin`, 'calico', 'calico-ipam', 'loopback'),
      },
      programs: ['kubelite', 'calico-node'],
    },
  ],
  'k0s with kube-router': [
    `${NET_D}/10-kuberouter.conflist`,
    {
      files: {
        '/etc/k0s/containerd.toml': 'version = 2\nimports = ["/run/k0s/containerd-cri.toml"]\n',
        [`${NET_D}/10-kuberouter.conflist`]: conflist('mynet', bridgePlugin({ bridge: 'kube-bridge' })),
        ...installed('/opt/cni/bin', ...standard),
      },
      programs: ['k0s', 'kube-router'],
    },
  ],
  GKE: [
    `${NET_D}/10-containerd-net.conflist`,
    {
      files: {
        '/home/kubernetes/kubelet-config.yaml': '',
        [`${NET_D}/10-containerd-net.conflist`]: conflist('k8s-pod-network', {
          type: 'ptp',
          mtu: 1460,
          ipam: hostLocal('10.88.1.0/24'),
        }),
        ...installed('/home/kubernetes/bin', ...standard),
      },
      programs: [],
    },
  ],
  'OpenShift with Multus and OVN': [
    '/etc/kubernetes/cni/net.d/00-multus.conf',
    {
      files: {
        '/etc/kubernetes/cni/net.d/00-multus.conf': Object.values(
          multus({ type: 'multus-shim', clusterNetwork: '/host/run/multus/cni/net.d/10-ovn.conf' }),
        )[0],
        '/run/multus/cni/net.d/10-ovn.conf': '{"name": "ovn-kubernetes", "type": "ovn-k8s-cni-overlay"}',
        ...installed('/var/lib/cni/bin', 'multus-shim', 'ovn-k8s-cni-overlay'),
      },
      programs: ['multus-daemon', 'ovnkube'],
    },
  ],
  ...Object.fromEntries(
    [
      withOwn('cilium-cni', 'cilium-agent'),
      withOwn('aws-cni', 'aws-k8s-agent', { mtu: '9001' }),
      withOwn('azure-vnet', undefined, { ipam: { type: 'azure-cns' } }),
      withOwn('weave-net', 'weaver'),
      withOwn('antrea', 'antrea-agent'),
      withOwn('unheard-of'),
    ].map((node) => [
      JSON.parse(node.files[`${NET_D}/10-net.conflist`]).plugins[0].type,
      [`${NET_D}/10-net.conflist`, node],
    ]),
  ),
};

for (const [name, [path, node]] of Object.entries(nodes)) {
  await t.test(`every check is quiet on ${name}`, async (t) => {
    const results = await runArea(t, { ...node, pods: [] });
    t.same(
      results.filter(({ problems, undecided }) => problems.length > 0 || undecided),
      [],
    );
    t.equal((await nodeFacts(t, node).get(configInUse)).path, path);
  });
}

await t.test('a workstation with podman is no node, and every check skips it', async (t) => {
  const files = {
    [`${NET_D}/87-podman.conflist`]: conflist('podman', bridgePlugin({ ipam: hostLocal('10.88.0.0/16') })),
  };
  const results = await runArea(t, { files, kubelet: false });
  t.same(
    results.filter(({ skipped }) => !skipped),
    [],
  );
});

await t.test('the outlines hold no address of the node', async (t) => {
  const facts = nodeFacts(t, nodes['k0s with kube-router'][1]);
  t.same(await Promise.all(cni.outlines.map(({ lines }) => lines(facts))), [
    [
      'containerd reads /etc/cni/net.d and runs plugins from /opt/cni/bin',
      `${NET_D}/10-kuberouter.conflist (selected): bridge`,
    ],
    ['kube-router on netfilter'],
  ]);
});

await t.test("containerd 2 keeps the main file's plugin folder when an import has the same section", async (t) => {
  const section = 'version = 2\n[plugins."io.containerd.grpc.v1.cri"';
  const files = {
    ...kubeletFiles,
    '/etc/containerd/config.toml': `imports = ["/etc/containerd/gpu.toml"]\n${section}.cni]\nbin_dir = "/usr/lib/cni"\n`,
    '/etc/containerd/gpu.toml': `${section}.containerd]\ndefault_runtime_name = "gpu"\n`,
  };
  for (const [release, folder] of Object.entries({ '1.7.20': '/opt/cni/bin', '2.1.0': '/usr/lib/cni' })) {
    const facts = stagedFacts(t, { files, host: { apiNode: { containerRuntimeVersion: `containerd://${release}` } } });
    t.same((await facts.get(runtimeSettings)).pluginDirs, [folder], release);
  }
});
