// The files of a node, where kubeadm and Debian put them.
import { randomBytes } from 'node:crypto';
import { cpSync, existsSync, readFileSync } from 'node:fs';
import { writeTree } from '../host.ts';
import { dnsServiceIp, podNetwork } from './addresses.ts';
import { cniPlugins } from './programs.ts';

export const paths = {
  ca: '/etc/kubernetes/pki/ca.crt',
  kubeletConfig: '/var/lib/kubelet/config.yaml',
  kubeletKubeconfig: '/etc/kubernetes/kubelet.conf',
  proxyConfig: '/var/lib/kube-proxy/config.conf',
  proxyKubeconfig: '/var/lib/kube-proxy/kubeconfig.conf',
  containerdConfig: '/etc/containerd/config.toml',
  cniConfig: '/etc/cni/net.d/20-bridge.conflist',
};

// Nothing lowers its OOM score, because a container that runs the tests may lack CAP_SYS_RESOURCE.
export const kubeletConfig = {
  apiVersion: 'kubelet.config.k8s.io/v1beta1',
  kind: 'KubeletConfiguration',
  authentication: { anonymous: { enabled: false }, webhook: { enabled: true }, x509: { clientCAFile: paths.ca } },
  authorization: { mode: 'Webhook' },
  containerRuntimeEndpoint: 'unix:///run/containerd/containerd.sock',
  cgroupDriver: 'cgroupfs',
  clusterDNS: [dnsServiceIp],
  clusterDomain: 'cluster.local',
  oomScoreAdj: 0,
  failSwapOn: false,
  // The disk is the machine's, however full that is.
  imageGCHighThresholdPercent: 100,
  evictionHard: { 'memory.available': '100Mi' },
  volumePluginDir: '/var/lib/kubelet/volumeplugins',
};

export const proxyConfig = ({ proxyMode }) => ({
  apiVersion: 'kubeproxy.config.k8s.io/v1alpha1',
  kind: 'KubeProxyConfiguration',
  clientConnection: { kubeconfig: paths.proxyKubeconfig },
  mode: proxyMode,
  clusterCIDR: podNetwork,
  oomScoreAdj: 0,
  // The size of the conntrack table belongs to the whole machine.
  conntrack: { maxPerCore: 0, min: 0 },
});

export const criConfig = ({ discardLayers }) => ({
  sandbox_image: 'lab.test/pause:1',
  restrict_oom_score_adj: true,
  disable_apparmor: true,
  containerd: { discard_unpacked_layers: discardLayers },
});

const cniConfig = ({ podCidr, podMtu }) => ({
  cniVersion: '1.0.0',
  name: 'lab',
  plugins: [
    {
      type: 'bridge',
      bridge: 'cni0',
      isGateway: true,
      hairpinMode: true,
      mtu: podMtu,
      ipam: { type: 'host-local', ranges: [[{ subnet: podCidr }]], routes: [{ dst: '0.0.0.0/0' }] },
    },
    { type: 'portmap', capabilities: { portMappings: true } },
  ],
});

/** Fills a node's root folder. Its /usr is the machine's, mounted when it boots. */
export async function writeNodeFiles(root, plan, pki) {
  const [kubelet, proxy] = await Promise.all([
    pki.issue(plan.name, `/O=system:nodes/CN=system:node:${plan.name}`),
    pki.issue(`${plan.name}-proxy`, '/CN=system:kube-proxy'),
  ]);
  writeTree(root, {
    ...Object.fromEntries(
      ['/proc', '/sys', '/dev', '/run', '/tmp', '/root', '/var/log'].map((folder) => [folder, null]),
    ),
    ...Object.fromEntries(['bin', 'sbin', 'lib', 'lib64'].map((folder) => [folder, { link: `usr/${folder}` }])),
    '/var/run': { link: '/run' },
    '/etc/passwd': 'root:x:0:0::/root:/bin/bash\n',
    '/etc/group': 'root:x:0:\n',
    '/etc/hosts': `127.0.0.1 localhost\n${plan.ip} ${plan.name}\n`,
    '/etc/resolv.conf': '',
    '/etc/machine-id': `${randomBytes(16).toString('hex')}\n`,
    '/etc/os-release': readFileSync('/etc/os-release', 'utf8'),
    '/etc/sysctl.d/k8s.conf': 'net.ipv4.ip_forward = 1\nnet.bridge.bridge-nf-call-iptables = 1\n',
    '/etc/modules-load.d/k8s.conf': 'br_netfilter\n',
    [paths.ca]: pki.certificate,
    [paths.kubeletKubeconfig]: kubelet.kubeconfig,
    [paths.proxyKubeconfig]: proxy.kubeconfig,
    [paths.cniConfig]: JSON.stringify(cniConfig(plan), null, 2),
  });
  for (const path of ['alternatives', 'protocols', 'services', 'ld.so.cache', 'iproute2'].map((n) => `/etc/${n}`)) {
    if (existsSync(path)) cpSync(path, root + path, { recursive: true, verbatimSymlinks: true });
  }
  for (const plugin of ['bridge', 'host-local', 'loopback', 'portmap']) {
    cpSync(`${cniPlugins}/${plugin}`, `${root}/opt/cni/bin/${plugin}`);
  }
}
