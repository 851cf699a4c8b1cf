// Files and arguments as each distribution's source lays them out. Only kubeadm's layout runs in the lab's cluster.
import t from 'tap';
import { kubeletSettings } from '../../probes/node/kubelet/settings.ts';
import { distribution, kubeletPresence, NOT_A_NODE } from '../../probes/node/installation.ts';
import { running, stagedFacts } from '../lab/host.ts';

const CONFIG = '/var/lib/kubelet/config.yaml';
const K3S = '/var/lib/rancher/k3s/agent';
const RKE2 = '/var/lib/rancher/rke2/agent';
const SNAP = '/var/snap/microk8s/current';

const dns = (address) => `kind: KubeletConfiguration\nclusterDNS:\n- ${address}\n`;
const kubeconfig = (server) => `current-context: b
contexts: [{name: a, context: {cluster: a}}, {name: b, context: {cluster: b}}]
clusters: [{name: a, cluster: {server: 'https://other'}}, {name: b, cluster: {server: '${server}'}}]
`;
const facts = (t, files, ...processes) => stagedFacts(t, { files, host: { processes } });
const settings = (...node) => facts(...node).get(kubeletSettings);

const layouts = {
  kubeadm: {
    files: { [CONFIG]: dns('10.96.0.10'), '/etc/kubernetes/kubelet.conf': kubeconfig('https://10.0.0.1:6443') },
    processes: [running('kubelet', { config: CONFIG, kubeconfig: '/etc/kubernetes/kubelet.conf' })],
    expected: { clusterDns: { value: ['10.96.0.10'], source: CONFIG }, server: 'https://10.0.0.1:6443' },
  },
  k3s: {
    files: {
      [`${K3S}/etc/kubelet.conf.d/00-k3s-defaults.conf`]: dns('10.43.0.10'),
      [`${K3S}/kubelet.kubeconfig`]: kubeconfig('https://127.0.0.1:6444'),
    },
    processes: [running('k3s-agent')],
    expected: {
      clusterDns: { value: ['10.43.0.10'] },
      tlsCertFile: { value: `${K3S}/serving-kubelet.crt` },
      server: 'https://127.0.0.1:6444',
    },
  },
  rke2: {
    files: { [`${RKE2}/etc/kubelet.conf.d/00-rke2-defaults.conf`]: dns('10.43.0.10') },
    processes: [running('rke2'), running('kubelet', { 'config-dir': `${RKE2}/etc/kubelet.conf.d` })],
    expected: { clusterDns: { value: ['10.43.0.10'] }, tlsCertFile: { value: `${RKE2}/serving-kubelet.crt` } },
  },
  microk8s: {
    files: {
      [`${SNAP}/args/kubelet`]:
        '--kubeconfig=${SNAP_DATA}/credentials/kubelet.config\n#--port=1\n--cluster-dns="10.152.183.10"\n' +
        '--container-runtime-endpoint ${SNAP_COMMON}/run/containerd.sock\n',
      [`${SNAP}/credentials/kubelet.config`]: kubeconfig('https://127.0.0.1:16443'),
    },
    processes: [running('kubelite')],
    expected: {
      clusterDns: { value: ['10.152.183.10'] },
      port: { value: 10250 },
      runtimeSocket: '/var/snap/microk8s/common/run/containerd.sock',
      server: 'https://127.0.0.1:16443',
    },
  },
  k0s: {
    files: {
      '/run/k0s/kubelet/config.yaml': dns('10.96.0.10'),
      '/var/lib/k0s/kubelet.conf': kubeconfig('https://lb:6443'),
    },
    processes: [running('k0s'), running('kubelet', { config: '/run/k0s/kubelet/config.yaml' })],
    expected: { clusterDns: { value: ['10.96.0.10'] }, certDir: '/var/lib/k0s/kubelet/pki', server: 'https://lb:6443' },
  },
  gke: {
    files: {
      '/home/kubernetes/kubelet-config.yaml': dns('10.8.0.10'),
      '/var/lib/kubelet/kubeconfig': kubeconfig('https://10.1.0.2'),
    },
    processes: [running('kubelet', { config: '/home/kubernetes/kubelet-config.yaml' })],
    expected: { clusterDns: { value: ['10.8.0.10'] }, server: 'https://10.1.0.2' },
  },
  openshift: {
    files: {
      '/etc/kubernetes/cni/net.d': null,
      '/etc/kubernetes/kubelet.conf': JSON.stringify({ clusterDNS: ['172.30.0.10'], serverTLSBootstrap: true }),
      '/var/lib/kubelet/kubeconfig': kubeconfig('https://api-int:6443'),
    },
    processes: [running('kubelet', { config: '/etc/kubernetes/kubelet.conf' })],
    expected: {
      clusterDns: { value: ['172.30.0.10'] },
      serverTlsBootstrap: { value: true },
      server: 'https://api-int:6443',
    },
  },
};

for (const [name, { files, processes, expected }] of Object.entries(layouts)) {
  t.test(name, async (t) => {
    for (const [state, node] of Object.entries({ running: facts(t, files, ...processes), stopped: facts(t, files) })) {
      t.equal((await node.get(distribution)).name, name, state);
      t.hasStrict(await node.get(kubeletSettings), { settingsKnown: true, ...expected }, state);
    }
  });
}

t.test('what is not a node, and what is not its distribution', async (t) => {
  await t.rejects(facts(t, {}).get(kubeletPresence), { message: NOT_A_NODE });
  await t.rejects(
    facts(t, {}, running('kubelet', {}, { hostNetwork: false })).get(kubeletPresence),
    { message: NOT_A_NODE },
    'a nested kubelet',
  );
  t.equal((await facts(t, { [K3S]: null }, running('kubelet')).get(distribution)).name, 'kubeadm', 'a removed k3s');
});

t.test('flags beat drop-ins, which beat the config file', async (t) => {
  const files = {
    [CONFIG]: 'port: 1\nmaxPods: 1\nclusterDomain: one\naddress: 10.0.0.1\n',
    '/drop/10-a.conf': 'port: 2\nmaxPods: 2\nclusterDomain: two\n',
    '/drop/20/b.conf': 'port: 3\nmaxPods: 3\n',
    '/drop/30-c.conf.bak': 'maxPods: 4\n',
  };
  t.hasStrict(await settings(t, files, running('kubelet', { config: CONFIG, 'config-dir': '/drop', port: '5' })), {
    port: { value: 5, source: '--port' },
    maxPods: { value: 3, source: '/drop/20/b.conf' },
    clusterDomain: { value: 'two' },
    address: { value: '10.0.0.1', source: CONFIG },
    resolvConf: { value: '/etc/resolv.conf', source: 'default' },
  });
});

t.test('flags as the kubelet reads them', async (t) => {
  const flags = [
    ['cluster-dns', '10.0.0.1,10.0.0.2'],
    ['cluster-dns', '10.0.0.3'],
    ['node-ip', '::,10.0.0.9'],
    ['resolv-conf', ''],
    ['rotate-server-certificates', 'True'],
  ];
  const kubelet = await settings(t, { [CONFIG]: 'port: 1\n' }, running('kubelet', flags));
  t.same(kubelet.clusterDns.value, ['10.0.0.1', '10.0.0.2', '10.0.0.3']);
  t.same(kubelet.nodeIps, ['10.0.0.9']);
  t.hasStrict(kubelet, { resolvConf: { value: '' }, serverTlsBootstrap: { value: true } });
  t.equal(kubelet.port.value, 10250, 'a file that no flag names is not read');
});

t.test("a stopped kubelet has the flags of its unit's environment files", async (t) => {
  const files = {
    [CONFIG]: 'resolvConf: /from-config\n',
    '/var/lib/kubelet/kubeadm-flags.env': 'KUBELET_KUBEADM_ARGS="--resolv-conf=/from-flag \\\n  --node-ip=10.0.0.1"\n',
    '/etc/default/kubelet': '# KUBELET_EXTRA_ARGS=--port=1\r\nKUBELET_EXTRA_ARGS=--node-ip=10.0.0.2\r\n',
  };
  t.hasStrict(await settings(t, files), {
    resolvConf: { value: '/from-flag' },
    nodeIps: ['10.0.0.2'],
    port: { value: 10250 },
  });
  t.equal((await settings(t, files, running('kubelet', { config: CONFIG }))).resolvConf.value, '/from-config');
});

t.test('config files as people write them', async (t) => {
  const text = '# mine\nresolvConf: resolv.conf # relative\nclusterDNS: [fd00::a]\n';
  const forms = {
    'CRLF and a byte order mark': `\uFEFF${text.replaceAll('\n', '\r\n')}`,
    'lone CRs': text.replaceAll('\n', '\r'),
    'UTF-16': Buffer.from(`\uFEFF${text}`, 'utf16le'),
    'a second document': `---\n${text}---\nresolvConf: /other\n`,
    'a repeated key': `resolvConf: /other\n${text}`,
  };
  for (const [name, content] of Object.entries(forms)) {
    const expected = { resolvConf: { value: '/var/lib/kubelet/resolv.conf' }, clusterDns: { value: ['fd00::a'] } };
    t.hasStrict(await settings(t, { [CONFIG]: content }), expected, name);
  }
});

t.test('settings that cannot be known are not taken for defaults', async (t) => {
  t.equal((await settings(t, { [K3S]: null }, running('k3s-server'))).settingsKnown, false, 'k3s before 1.32');
  t.equal((await settings(t, {}, running('kubelet', { config: CONFIG }))).settingsKnown, false, 'a deleted config');
  await t.rejects(settings(t, { [CONFIG]: 'a: b\n token: s3cret: x\n' }), {
    message: /^\S+ is not valid YAML at line \d$/,
  });
});

t.test("a kubeconfig gives only its server's address", async (t) => {
  const server = async (content) =>
    (await settings(t, { [CONFIG]: '', '/etc/kubernetes/kubelet.conf': content })).server;
  t.equal(await server(kubeconfig('https://me:s3cret@10.0.0.1')), 'https://10.0.0.1');
  t.equal(await server('[broken'), undefined);
});
