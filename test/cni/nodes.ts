// Stand-in nodes for the CNI checks. Files are really read. Calico, flannel, Cilium, Multus and CRI-O cannot be had
// here, so their configs, processes, links and routes are written after upstream's manifests and source.
import { cni } from '../../probes/cni/index.ts';
import { runCheck } from '../../probes/inspect.ts';
import { runCases } from '../lab/cases.ts';
import { kubeletFiles, running, stagedFacts } from '../lab/host.ts';

export const NET_D = '/etc/cni/net.d';
export const HOUR = 3_600_000;

export const conflist = (name, ...plugins) => JSON.stringify({ cniVersion: '1.0.0', name, plugins }, null, 2);
export const hostLocal = (...subnets) => ({ type: 'host-local', ranges: subnets.map((subnet) => [{ subnet }]) });
export const bridgePlugin = (more = {}) => ({
  type: 'bridge',
  isGateway: true,
  ipam: hostLocal('10.244.1.0/24'),
  ...more,
});
export const flannelPlugin = (more = {}) => ({ type: 'flannel', delegate: { isDefaultGateway: true }, ...more });
export const calicoPlugin = (more = {}) => ({
  type: 'calico',
  datastore_type: 'kubernetes',
  ipam: { type: 'calico-ipam' },
  kubernetes: { kubeconfig: `${NET_D}/calico-kubeconfig` },
  ...more,
});

export const bridge = (more) => ({ [`${NET_D}/20-bridge.conflist`]: conflist('lab', bridgePlugin(more)) });
export const flannel = (more) => ({
  [`${NET_D}/10-flannel.conflist`]: conflist('cbr0', flannelPlugin(more), { type: 'portmap' }),
});
export const calico = (more) => ({
  [`${NET_D}/10-calico.conflist`]: conflist('k8s-pod-network', calicoPlugin(more), { type: 'portmap' }),
});
export const canal = {
  [`${NET_D}/10-canal.conflist`]: conflist(
    'k8s-pod-network',
    calicoPlugin({ ipam: { type: 'host-local', subnet: 'usePodCidr' } }),
  ),
};
export const cilium = { [`${NET_D}/05-cilium.conflist`]: conflist('cilium', { type: 'cilium-cni' }) };
export const stock = (file, name, subnet) => ({
  [`${NET_D}/${file}`]: conflist(name, bridgePlugin({ ipam: hostLocal(subnet) })),
});
export const multus = (more) => ({
  [`${NET_D}/00-multus.conf`]: JSON.stringify({
    cniVersion: '0.3.1',
    name: 'multus-cni-network',
    type: 'multus',
    ...more,
  }),
});

export const SUBNET_ENV =
  'FLANNEL_NETWORK=10.244.0.0/16\nFLANNEL_SUBNET=10.244.1.1/24\nFLANNEL_MTU=1450\nFLANNEL_IPMASQ=true\n';
export const subnetEnv = (text = SUBNET_ENV) => ({ '/run/flannel/subnet.env': text });
export const nodename = (text = 'node1') => ({ '/var/lib/calico/nodename': text });

const script = { content: '#!/bin/sh\n', mode: 0o755 };
export const installed = (folder, ...types) => Object.fromEntries(types.map((type) => [`${folder}/${type}`, script]));
export const containerdConfig = (keys) => ({
  '/etc/containerd/config.toml': `version = 2\n[plugins."io.containerd.grpc.v1.cri".cni]\n${keys}\n`,
});

export const link = (name, kind, cidrs = [], more = {}) => ({
  name,
  index: 1,
  kind,
  up: true,
  carrier: true,
  mtu: 1500,
  addresses: cidrs.map((cidr) => ({ cidr, scope: 'global' })),
  ...more,
});
export const eth0 = link('eth0', undefined, ['10.77.0.11/24']);

export const route = (dst, device, gateway, more = {}) => ({
  type: 'unicast',
  dst,
  table: 'main',
  protocol: 'boot',
  scope: gateway ? 'global' : 'link',
  metric: 0,
  hops: device ? [{ device, gateway, flags: [] }] : [],
  ...more,
});
export const uplinkRoutes = [route('0.0.0.0/0', 'eth0', '10.77.0.1'), route('10.77.0.0/24', 'eth0')];

export const apiNode = (name, ip, { calico: notes = {}, ...more } = {}) => ({
  name,
  internalIps: [ip],
  externalIps: [],
  podCidrs: [],
  ready: true,
  annotations: Object.fromEntries(Object.entries(notes).map(([key, value]) => [`projectcalico.org/${key}`, value])),
  ...more,
});
export const pod = (name, ip, more = {}) => ({
  name,
  namespace: 'kube-system',
  uid: `uid-${name}`,
  phase: 'Running',
  hostNetwork: ip === undefined,
  ips: ip ? [ip] : [],
  ...more,
});
export const sandbox = (name, ip, more = {}) => ({
  ...pod(name, ip),
  id: `id-${name}`,
  ready: true,
  createdAt: 0,
  ...more,
});

/** A file of libcni's cache. */
export const result = (name, network, address, ...links) => ({
  [`/var/lib/cni/results/${network}-id-${name}-eth0`]: JSON.stringify({
    kind: 'cniCacheV1',
    containerId: `id-${name}`,
    networkName: network,
    cniArgs: [
      ['K8S_POD_NAMESPACE', 'kube-system'],
      ['K8S_POD_NAME', name],
    ],
    result: {
      interfaces: [...links.map((it) => ({ name: it })), { name: 'eth0', sandbox: '/run/netns/x' }],
      ips: [{ address }],
    },
  }),
});

/**
 * - `programs`: what runs beside a kubelet. Without it the node is a bare folder, with no process at all.
 * - `nodes` and `pods`: the API server's answers, this node first. `sandboxes` and `status`: containerd's.
 * - `kubelet`: false leaves out the kubelet's config.
 * - `fresh`: the files were written a moment ago, not an hour ago. `booted`: how many milliseconds ago.
 */
export function nodeFacts(t, node) {
  const { files, programs, nodes, pods, sandboxes, status, fresh, booted = 24 * HOUR, links = [], routes = [] } = node;
  const now = Date.now() + (fresh ? 0 : HOUR);
  const processes = programs && ['kubelet', ...programs].map((it) => (typeof it === 'string' ? running(it) : it));
  const hasRuntime = sandboxes ?? status;
  return stagedFacts(t, {
    files: {
      ...(node.kubelet !== false && kubeletFiles),
      ...(hasRuntime && { '/run/containerd/containerd.sock': '' }),
      ...files,
    },
    settings: { ...(nodes && { nodeName: nodes[0].name }), ...node.settings },
    host: {
      clock: { now, bootedAt: now - booted },
      identity: { hostname: 'host', kernel: '6.1', architecture: 'x86_64' },
      processes: processes ?? [],
      links,
      routes: (family) => routes.filter(({ dst }) => dst.includes(':') === (family === 'ipv6')),
      routingRules: [{ priority: 32766, not: false, others: [], action: 'lookup', table: 'main' }],
      tunnelEndpoints: [],
      ...(pods && { apiPods: pods }),
      ...(nodes && { apiNode: (name) => nodes.find((it) => it.name === name), apiNodePage: { nodes, complete: true } }),
      runtimeVersion: { name: 'containerd', version: '1.7.0' },
      runtimeStatus: status ?? { conditions: [] },
      sandboxes: sandboxes ?? [],
      sandboxNetwork: (_, id) => sandboxes.find((it) => it.id === id),
      ...node.host,
    },
  });
}

export async function runArea(t, node) {
  const facts = nodeFacts(t, node);
  return Promise.all(cni.checks.map((check) => runCheck(check, facts)));
}

/**
 * `fires` holds `[node, expected problem]`. No other check of the area may then report, unless it is in a third
 * element, since one cause is one finding. `quiet` holds look-alikes.
 */
export async function cases(t, check, { fires = {}, quiet = {} }) {
  async function amongOthers(t, node) {
    const results = await runArea(t, node);
    const others = results.filter(({ id }) => id !== check.id).flatMap(({ id, problems }) => problems.map(() => id));
    return { ...results.find(({ id }) => id === check.id), others: others.sort() };
  }
  const firing = Object.entries(fires).map(([name, [node, finds, others = []]]) => [
    `fires on ${name}`,
    node,
    { finds, has: { others: others.toSorted() } },
  ]);
  const silent = Object.entries(quiet).map(([name, node]) => [
    `is quiet on ${name}`,
    node,
    { has: { undecided: undefined } },
  ]);
  await runCases(t, amongOthers, firing);
  await runCases(t, (t, node) => runCheck(check, nodeFacts(t, node)), silent);
}
