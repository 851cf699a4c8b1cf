/** Where a Kubernetes distribution keeps things, for when the running programs do not say. */
export interface Distribution {
  name: string;
  /** Programs that only this distribution runs. */
  programs: string[];
  /** Paths that only this distribution has. */
  markers: string[];
  /** The kubelet's config files, of which the first that exists counts. */
  kubeletConfigs: string[];
  kubeletConfigDir?: string;
  kubeletFlagFile?: string;
  /** The kubelet's kubeconfigs, of which the first that exists counts. */
  kubeconfigs: string[];
  kubeletCertDir: string;
  servingCertificate?: string;
  restartKubelet: string;
  /** The control plane reaches the kubelet through a tunnel that ends on the node's loopback. */
  tunnel: boolean;
  runtimeSockets: string[];
  containerdConfig: string;
  containerdRoot: string;
  /** The first that exists counts, here and for the plugins. */
  cniConfigDirs: string[];
  cniPluginDirs: string[];
}

const kubeadm: Distribution = {
  name: 'kubeadm',
  programs: [],
  markers: [],
  kubeletConfigs: ['/var/lib/kubelet/config.yaml'],
  kubeconfigs: ['/etc/kubernetes/kubelet.conf', '/var/lib/kubelet/kubeconfig'],
  kubeletCertDir: '/var/lib/kubelet/pki',
  restartKubelet: 'systemctl restart kubelet',
  tunnel: false,
  runtimeSockets: ['/run/containerd/containerd.sock', '/run/crio/crio.sock', '/run/cri-dockerd.sock'],
  containerdConfig: '/etc/containerd/config.toml',
  containerdRoot: '/var/lib/containerd',
  cniConfigDirs: ['/etc/cni/net.d'],
  cniPluginDirs: ['/opt/cni/bin'],
};

/** A machine has one of these units enabled, as a worker or as a server. `try-restart` would not start a stopped one. */
const restartEnabled = (...units: string[]): string =>
  `for unit in ${units.join(' ')}; do if systemctl -q is-enabled "$unit" 2>/dev/null; then systemctl restart "$unit"; fi; done`;

function rancher(name: string, programs: string[], units: string[]): Distribution {
  const agent = `/var/lib/rancher/${name}/agent`;
  return {
    ...kubeadm,
    name,
    programs,
    markers: [agent],
    kubeletConfigs: [],
    kubeletConfigDir: `${agent}/etc/kubelet.conf.d`,
    kubeconfigs: [`${agent}/kubelet.kubeconfig`],
    servingCertificate: `${agent}/serving-kubelet.crt`,
    restartKubelet: restartEnabled(...units),
    tunnel: true,
    runtimeSockets: ['/run/k3s/containerd/containerd.sock', '/run/k3s/cri-dockerd/cri-dockerd.sock'],
    containerdConfig: `${agent}/etc/containerd/config.toml`,
    containerdRoot: `${agent}/containerd`,
  };
}

const microk8s = '/var/snap/microk8s';

export const defaultDistribution = kubeadm;

export const distributions: Distribution[] = [
  {
    ...rancher('k3s', ['k3s', 'k3s-server', 'k3s-agent'], ['k3s-agent', 'k3s']),
    // Without its own flannel, k3s uses the usual folders.
    cniConfigDirs: ['/var/lib/rancher/k3s/agent/etc/cni/net.d', '/etc/cni/net.d'],
    cniPluginDirs: ['/var/lib/rancher/k3s/data/cni', '/var/lib/rancher/k3s/data/current/bin', '/opt/cni/bin'],
  },
  rancher('rke2', ['rke2'], ['rke2-agent', 'rke2-server']),
  {
    ...kubeadm,
    name: 'microk8s',
    programs: ['kubelite'],
    markers: [`${microk8s}/current/args/kubelet`],
    kubeletConfigs: [],
    kubeletFlagFile: `${microk8s}/current/args/kubelet`,
    kubeconfigs: [`${microk8s}/current/credentials/kubelet.config`],
    kubeletCertDir: `${microk8s}/current/certs`,
    restartKubelet: 'snap restart microk8s.daemon-kubelite',
    runtimeSockets: [`${microk8s}/common/run/containerd.sock`],
    containerdConfig: `${microk8s}/current/args/containerd.toml`,
    containerdRoot: `${microk8s}/common/var/lib/containerd`,
    cniConfigDirs: [`${microk8s}/current/args/cni-network`],
    cniPluginDirs: [`${microk8s}/current/opt/cni/bin`],
  },
  {
    ...kubeadm,
    name: 'k0s',
    programs: ['k0s'],
    markers: ['/var/lib/k0s/kubelet.conf'],
    kubeletConfigs: ['/run/k0s/kubelet/config.yaml', '/var/lib/k0s/kubelet-config.yaml'],
    kubeconfigs: ['/var/lib/k0s/kubelet.conf'],
    kubeletCertDir: '/var/lib/k0s/kubelet/pki',
    restartKubelet: restartEnabled('k0sworker', 'k0scontroller'),
    runtimeSockets: ['/run/k0s/containerd.sock'],
    containerdConfig: '/etc/k0s/containerd.toml',
    containerdRoot: '/var/lib/k0s/containerd',
  },
  {
    ...kubeadm,
    name: 'gke',
    markers: ['/home/kubernetes/kubelet-config.yaml'],
    kubeletConfigs: ['/home/kubernetes/kubelet-config.yaml'],
    cniPluginDirs: ['/home/kubernetes/bin'],
  },
  {
    ...kubeadm,
    name: 'openshift',
    markers: ['/etc/kubernetes/cni/net.d'],
    // Here kubelet.conf is the config file, not a kubeconfig.
    kubeletConfigs: ['/etc/kubernetes/kubelet.conf'],
    kubeletConfigDir: '/etc/openshift/kubelet.conf.d',
    kubeconfigs: ['/var/lib/kubelet/kubeconfig'],
    runtimeSockets: ['/run/crio/crio.sock'],
    cniConfigDirs: ['/etc/kubernetes/cni/net.d'],
    cniPluginDirs: ['/var/lib/cni/bin'],
  },
];
