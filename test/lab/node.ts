// A node on the real kernel, made of namespaces, in about a second. The kubelet, kube-proxy and the CNI plugin are
// stand-ins: echo servers, and the links, routes, rules and files that the real ones leave.
//
//   pod, secondPod ── node ── controlPlane (also the LAN and its gateway) ── peer ── peerPod (also the cluster DNS)
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';
import { serveKubelet } from '../kubelet/certificates.ts';
import { scratch, writeTree } from './host.ts';
import { connect, namespace } from './namespace.ts';
import { iptablesServices, nftServices } from './node-services.ts';

const sockets = [process.execPath, fileURLToPath(new URL('node-sockets.js', import.meta.url))];

function plan(lan, pods, services, [hostBits, subnetBits], clusterCidr) {
  return {
    controlPlane: lan(1),
    node: lan(11),
    peer: lan(12),
    gateway: pods(1, 1),
    pod: pods(1, 5),
    secondPod: pods(1, 6),
    peerGateway: pods(2, 1),
    peerPod: pods(2, 5),
    podSubnet: `${pods(1, '')}/${subnetBits}`,
    peerSubnet: `${pods(2, '')}/${subnetBits}`,
    clusterCidr,
    apiService: services(1),
    dnsService: services(10),
    hostBits,
    subnetBits,
  };
}

export const addresses = {
  ipv4: plan(
    (host) => `10.77.0.${host}`,
    (node, host) => `10.244.${node}.${host || 0}`,
    (host) => `10.96.0.${host}`,
    [32, 24],
    '10.244.0.0/16',
  ),
  ipv6: plan(
    (host) => `fd00:77::${host}`,
    (node, host) => `fd00:244:0:${node}::${host}`,
    (host) => `fd00:96::${host}`,
    [128, 64],
    'fd00:244::/48',
  ),
};

/** Starts echo servers, such as `tcp:80`, `udp:53` and `tcp:127.0.0.1:988`, and waits until they listen. */
export async function listen(where, ...ports) {
  const server = where.start([...sockets, 'serve', ...ports]);
  await Promise.race([once(server.stdout, 'data'), server.then(({ message }) => Promise.reject(new Error(message)))]);
}

/**
 * Makes a real connection and exchanges a message. Gives `ok`, `timeout`, or an error's code such as `EHOSTUNREACH`.
 * It waits long enough for a loaded machine; where a drop is expected, pass a shorter `wait`.
 */
export async function dial(from, address, port, { protocol = 'tcp', wait = 10_000 } = {}) {
  return (await from.exec([...sockets, 'dial', protocol, address, `${port}`, `${wait}`])).stdout;
}

// New links need no duplicate address detection, and a burst of rejections must not run into the ICMP rate limit.
const kernel = (forwarding, bridgeCalls) => `sysctl -qw net.ipv6.conf.{all,default}.accept_dad=0 \
  net.ipv4.conf.{all,default}.{rp_filter,send_redirects}=0 net.{ipv4.icmp_,ipv6.icmp.}ratelimit=0 \
  net.ipv4.ip_forward=${forwarding} net.ipv6.conf.all.forwarding=${forwarding} \
  net.bridge.bridge-nf-call-ip{,6}tables=${bridgeCalls}`;

const bridge = (name, cidr) =>
  `ip link add ${name} type bridge; ip addr add ${cidr} dev ${name}; ip link set ${name} up`;

const uplink = (address, bits, gateway) =>
  `ip addr add ${address}/${bits} dev eth0; ip route add default via ${gateway}`;

/** flannel's VXLAN link, with its fixed entries for the other node. */
function vxlan(name, [own, other]) {
  const network = ({ subnet }) => subnet.replace(/\/.*/, '');
  return `ip link add ${name} address ${own.mac} type vxlan id 1 local ${own.address} dev eth0 dstport 8472 nolearning
    ip addr add ${network(own)} dev ${name}; ip link set ${name} up
    ip neighbour add ${network(other)} lladdr ${other.mac} dev ${name} nud permanent
    bridge fdb add ${other.mac} dev ${name} dst ${other.address}
    ip route add ${other.subnet} via ${network(other)} dev ${name} onlink`;
}

/** The kubelet's files, and those that the CNI plugin leaves for each pod. */
function nodeFiles(ip, apiServer, routed, pods, mtu) {
  const plugin = {
    ...(routed ? { type: 'ptp' } : { type: 'bridge', bridge: 'cni0', isGateway: true }),
    mtu,
    ipam: { type: 'host-local', ranges: [[{ subnet: ip.podSubnet }]] },
  };
  const config = { cniVersion: '1.0.0', name: 'lab', plugins: [plugin] };
  const perPod = pods.flatMap(({ name, link, address }, index) => {
    const sandbox = `${index + 1}`.repeat(64);
    const interfaces = [
      ...(routed ? [] : [{ name: 'cni0' }]),
      { name: link },
      { name: 'eth0', sandbox: `/run/netns/${name}` },
    ];
    const ips = [{ address: `${address}/${ip.subnetBits}`, gateway: ip.gateway, interface: interfaces.length - 1 }];
    const cached = {
      kind: 'cniCacheV1',
      containerId: sandbox,
      ifName: 'eth0',
      networkName: 'lab',
      cniArgs: [
        ['K8S_POD_NAMESPACE', 'default'],
        ['K8S_POD_NAME', name],
      ],
      result: { cniVersion: '1.0.0', interfaces, ips },
    };
    return [
      [`/var/lib/cni/networks/lab/${address}`, `${sandbox}\r\neth0`],
      [`/var/lib/cni/results/lab-${sandbox}-eth0`, JSON.stringify(cached)],
    ];
  });
  const server = `https://${apiServer.includes(':') ? `[${apiServer}]` : apiServer}:6443`;
  return {
    '/var/lib/kubelet/config.yaml': `kind: KubeletConfiguration\nclusterDNS: ['${ip.dnsService}']\nclusterDomain: cluster.local\n`,
    '/etc/kubernetes/kubelet.conf': JSON.stringify({
      'current-context': 'lab',
      contexts: [{ name: 'lab', context: { cluster: 'lab' } }],
      clusters: [{ name: 'lab', cluster: { server } }],
    }),
    '/etc/cni/net.d/10-lab.conflist': JSON.stringify(config),
    ...Object.fromEntries(perPod),
  };
}

/**
 * - `family`: `ipv4` or `ipv6`.
 * - `network`: `bridge` (cni0, plain routes to the peer), `vxlan` (cni0 and flannel's link), or `routed` (a veth per pod).
 * - `proxy`: `iptables-nft`, `iptables-legacy`, `nftables` or `none`.
 * - `apiOnNode`: the API server runs on the node, so the way to it is INPUT and not FORWARD.
 * - `dns`: which pods are the cluster DNS's endpoints, out of `peerPod` and `secondPod`.
 * - `kubelet`: true echoes on port 10250, `https` answers there as a kubelet does, and false leaves it free.
 * - `podMtu`: the MTU of the pods' links and in the CNI config.
 * - `files`: more files for the host root.
 *
 * Every pod echoes on 8080/tcp, and on 53 over both protocols.
 */
export async function stageNode(t, options = {}) {
  const { family = 'ipv4', network = 'bridge', proxy = 'iptables-nft', dns = ['peerPod'] } = options;
  const { apiOnNode = false, kubelet = true, files = {}, podMtu } = options;
  const ip = addresses[family];
  const { hostBits, subnetBits: bits } = ip;
  const routed = network === 'routed';
  const spaces = await Promise.all(Array.from({ length: 6 }, () => namespace(t)));
  const [controlPlane, node, peer, pod, secondPod, peerPod] = spaces;
  await Promise.all(spaces.map((space, index) => space.sh(kernel(index < 3 ? 1 : 0, space === node ? 1 : 0))));

  const prefix = routed ? 'cali' : 'veth';
  const pods = [
    { name: 'pod', space: pod, link: `${prefix}0a`, address: ip.pod },
    { name: 'second-pod', space: secondPod, link: `${prefix}0b`, address: ip.secondPod },
  ];
  await Promise.all([
    connect(controlPlane, 'node', node, 'eth0'),
    connect(controlPlane, 'peer', peer, 'eth0'),
    connect(peer, 'veth0c', peerPod, 'eth0'),
    ...pods.map(({ space, link }) => connect(node, link, space, 'eth0')),
  ]);

  const ends = [
    { address: ip.node, subnet: ip.podSubnet, mac: '02:00:00:00:00:11' },
    { address: ip.peer, subnet: ip.peerSubnet, mac: '02:00:00:00:00:12' },
  ];
  const tunnel = family === 'ipv4' ? 'flannel.1' : 'flannel-v6.1';
  const toOther = ([own, other]) =>
    network === 'vxlan' ? vxlan(tunnel, [own, other]) : `ip route add ${other.subnet} via ${other.address}`;
  const attach = ({ link, address }) =>
    routed
      ? `ip addr add ${ip.gateway}/${hostBits} dev ${link}; ip route add ${address} dev ${link}`
      : `ip link set ${link} master cni0; ip link set ${link} type bridge_slave hairpin on`;
  const inPod = (address) =>
    routed
      ? `ip addr add ${address}/${hostBits} dev eth0; ip route add default via ${ip.gateway} dev eth0 onlink`
      : uplink(address, bits, ip.gateway);
  await Promise.all([
    controlPlane.sh(`${bridge('lan', `${ip.controlPlane}/${bits}`)}
      ip link set node master lan; ip link set peer master lan
      ${ends.map(({ subnet, address }) => `ip route add ${subnet} via ${address}`).join('\n')}`),
    node.sh(`${uplink(ip.node, bits, ip.controlPlane)}
      ${routed ? '' : bridge('cni0', `${ip.gateway}/${bits}`)}
      ${pods.map(attach).join('\n')}
      ${toOther(ends)}`),
    peer.sh(`${uplink(ip.peer, bits, ip.controlPlane)}
      ${bridge('cni0', `${ip.peerGateway}/${bits}`)}; ip link set veth0c master cni0
      ${toOther(ends.toReversed())}`),
    peerPod.sh(uplink(ip.peerPod, bits, ip.peerGateway)),
    ...pods.map(({ space, address }) => space.sh(inPod(address))),
  ]);

  for (const { space, link } of podMtu ? pods : []) {
    await node.sh(`ip link set ${link} mtu ${podMtu}`);
    await space.sh(`ip link set eth0 mtu ${podMtu}`);
  }

  const apiServer = apiOnNode ? ip.node : ip.controlPlane;
  const dnsPort = { address: ip.dnsService, port: 53, endpoints: dns.map((name) => [ip[name], 53]) };
  const services = [
    {
      name: 'default/kubernetes:https',
      address: ip.apiService,
      protocol: 'tcp',
      port: 443,
      endpoints: [[apiServer, 6443]],
    },
    { name: 'kube-system/kube-dns:dns', protocol: 'udp', ...dnsPort },
    { name: 'kube-system/kube-dns:dns-tcp', protocol: 'tcp', ...dnsPort },
  ];
  const iptables = (proxy === 'iptables-legacy' ? proxy : 'iptables-nft').replace(
    'ip',
    family === 'ipv4' ? 'ip' : 'ip6',
  );
  if (proxy === 'nftables') await node.exec(['nft', '-f', '-'], { input: nftServices(services, ip.clusterCidr) });
  else if (proxy !== 'none')
    await node.exec([`${iptables}-restore`], { input: iptablesServices(services, ip.clusterCidr) });

  await Promise.all([
    listen(apiOnNode ? node : controlPlane, 'tcp:6443'),
    kubelet === 'https' ? serveKubelet(t, node) : kubelet && listen(node, 'tcp:10250'),
    ...[pod, secondPod, peerPod].map((space) => listen(space, 'tcp:8080', 'tcp:53', 'udp:53')),
  ]);
  const root = writeTree(scratch(t), { ...nodeFiles(ip, apiServer, routed, pods, podMtu), ...files });
  return {
    ...{ controlPlane, node, peer, pod, secondPod, peerPod, ip, root, services },
    /** The command for the node's family and backend, such as `ip6tables-legacy`. */
    iptables,
    /** The report of one pass on the node. */
    check: (...args) => node.check('--host-root', root, ...args),
  };
}
