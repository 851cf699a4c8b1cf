export const kubeletFlags = [
  'address',
  'cert-dir',
  'cluster-dns',
  'cluster-domain',
  'config',
  'config-dir',
  'container-runtime-endpoint',
  'hostname-override',
  'image-service-endpoint',
  'kubeconfig',
  'max-pods',
  'node-ip',
  'port',
  'resolv-conf',
  'root-dir',
  'rotate-server-certificates',
  'tls-cert-file',
];

/** The programs that checks ask about, with the only flags that leave the Host: any other could hold a secret. */
export const programs: Record<string, readonly string[]> = {
  // The kubelet, and the programs that embed it
  kubelet: kubeletFlags,
  k3s: [],
  'k3s-server': [],
  'k3s-agent': [],
  rke2: [],
  kubelite: [],
  k0s: [],

  // Runtimes
  containerd: ['config', 'c', 'root', 'address', 'a'],
  crio: ['config', 'c', 'config-dir', 'd', 'root', 'cni-config-dir', 'cni-plugin-dir', 'cni-default-network'],
  dockerd: [],
  'cri-dockerd': ['cni-conf-dir', 'cni-bin-dir'],

  // The control plane, and tunnels to it
  'kube-apiserver': ['service-cluster-ip-range', 'service-node-port-range'],
  'kube-controller-manager': ['cluster-cidr'],
  'proxy-agent': [],
  'kube-proxy': ['cluster-cidr', 'healthz-bind-address', 'metrics-bind-address'],

  // Pod networks
  flanneld: [],
  'calico-node': [],
  calico: [],
  'calico-typha': [],
  bird: [],
  bird6: [],
  bgpd: [],
  gobgpd: [],
  'cilium-agent': [],
  'kube-router': ['run-router', 'nodes-full-mesh', 'enable-pod-egress'],
  weaver: [],
  'antrea-agent': [],
  'aws-k8s-agent': [],
  ipamd: [],
  kindnetd: [],
  ovnkube: [],
  'kube-ovn-daemon': [],
  'ovs-vswitchd': [],
  'multus-daemon': [],

  // Programs that announce a load balancer's address
  speaker: [],
  'kube-vip': [],
  'openelb-speaker': [],

  // DNS
  dnsmasq: [
    'server',
    'S',
    'no-resolv',
    'R',
    'strict-order',
    'o',
    'resolv-file',
    'r',
    'local',
    'conf-file',
    'C',
    'conf-dir',
    '7',
    'all-servers',
  ],
  coredns: ['conf'],
  'kube-dns': ['domain', 'dns-port'],
  'node-cache': ['localip'],

  // Firewall managers
  firewalld: [],
};
