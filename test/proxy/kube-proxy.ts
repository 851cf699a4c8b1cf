// The real kube-proxy in a namespace. Only its API server is a stand-in.
import { existsSync, openSync, renameSync, writeFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { scratch } from '../lab/host.ts';
import { eventually, needsRoot } from '../lab/namespace.ts';

const binary = `${process.env.NODENET_LAB_CACHE ?? '/var/cache/nodenet-lab'}/kubernetes/bin/kube-proxy`;
const standIn = fileURLToPath(new URL('api-stand-in.ts', import.meta.url));

export const needsKubeProxy = () =>
  needsRoot('iptables-nft', 'nft', 'curl') || (!existsSync(binary) && 'needs kube-proxy: run test/lab/install.sh');

/** A Service and its EndpointSlice. A port is `[name, protocol, port, targetPort, nodePort]`. */
export function service(fullName, address, ports, endpoints, spec = {}) {
  const [namespace, name] = fullName.split('/');
  return [
    {
      apiVersion: 'v1',
      kind: 'Service',
      metadata: { namespace, name },
      spec: {
        clusterIP: address,
        clusterIPs: [address],
        ports: ports.map(([name, protocol, port, , nodePort]) => ({ name, protocol, port, nodePort })),
        ...spec,
      },
    },
    {
      apiVersion: 'discovery.k8s.io/v1',
      kind: 'EndpointSlice',
      metadata: { namespace, name, labels: { 'kubernetes.io/service-name': name } },
      addressType: address.includes(':') ? 'IPv6' : 'IPv4',
      ports: ports.map(([name, protocol, , port]) => ({ name, protocol, port })),
      endpoints: endpoints.map((it) => (typeof it === 'string' ? { addresses: [it], nodeName: 'peer' } : it)),
    },
  ];
}

/** The `kubernetes` and DNS Services of a staged node. */
export const coreServices = (ip, dns = [ip.peerPod], dnsSpec = {}) => [
  ...service('default/kubernetes', ip.apiService, [['https', 'TCP', 443, 6443]], [ip.controlPlane]),
  ...service(
    'kube-system/kube-dns',
    ip.dnsService,
    [
      ['dns', 'UDP', 53, 53],
      ['dns-tcp', 'TCP', 53, 53],
    ],
    dns,
    dnsSpec,
  ),
];

/** Starts kube-proxy on a staged node, and waits for its first sync to end, well or badly. */
export async function startKubeProxy(t, { node, ip }, { mode, objects = coreServices(ip), env, log, flags = [] }) {
  const file = `${scratch(t)}/objects.json`;
  const fixed = [
    {
      apiVersion: 'v1',
      kind: 'Node',
      metadata: { name: 'node' },
      status: { addresses: [{ type: 'InternalIP', address: ip.node }] },
    },
    {
      apiVersion: 'networking.k8s.io/v1',
      kind: 'ServiceCIDR',
      metadata: { name: 'kubernetes' },
      spec: { cidrs: [`${ip.apiService.slice(0, -1)}0/${ip.hostBits - 16}`] },
    },
  ];
  function publish(list) {
    writeFileSync(`${file}.new`, JSON.stringify([...fixed, ...list]));
    renameSync(`${file}.new`, file);
  }
  publish(objects);
  node.start([process.execPath, '--import', import.meta.resolve('tsx'), standIn, file, '8080']);
  await eventually('the stand-in API server', () => node.sh('curl -sf 127.0.0.1:8080/nodes'));

  // The conntrack settings at 0 keep it from changing the machine's.
  const usual = `--master=http://127.0.0.1:8080 --hostname-override=node --proxy-mode=${mode} --cluster-cidr=${ip.clusterCidr}
    --conntrack-max-per-core=0 --conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0 --oom-score-adj=0`;
  node.start([binary, ...usual.split(/\s+/), ...flags], { env, stderr: log ? openSync(log, 'a') : 'ignore' });
  const family = ip.hostBits === 32 ? 'IPv4' : 'IPv6';
  const ended = new RegExp(`^kubeproxy_sync_proxy_rules_duration_seconds_count.*${family}`, 'm');
  await eventually('a sync', async () => ended.test(await node.sh('curl -sf 127.0.0.1:10249/metrics')));
  return { publish };
}
