// Two nodes with two pods each, on the real kernel. The CNI plugin and kube-proxy are stand-ins: the links, routes, rules
// and files that they leave. The outside machine is the nodes' switch and gateway, and has no route to any pod.
import { Disk } from '../../probes/host/io/disk.ts';
import { listNamespaces } from '../../probes/host/net/namespaces.ts';
import { withPort } from '../../probes/address.ts';
import { defineFact } from '../../probes/facts.ts';
import { liveMachine } from '../../probes/host/live.ts';
import { kubeletFiles, stagedFacts } from '../lab/host.ts';
import { iptablesServices, nftServices } from '../lab/node-services.ts';

export const PORT = 8080;
export const NODE_PORT = 30080;

const plans = {
  ipv4: {
    lan: (host) => `10.77.0.${host}`,
    pods: (node, host) => `10.244.${node}.${host}`,
    service: (host) => `10.96.0.${host}`,
    ...{
      outside: '198.51.100.10',
      cluster: '10.244.0.0/16',
      bits: 24,
      full: 32,
      any: '0.0.0.0',
      loopback: '127.0.0.1',
    },
    ...{ ip: 'ip', nft: 'ip', tables: 'iptables', headers: 50 },
  },
  ipv6: {
    lan: (host) => `fd00:77::${host}`,
    pods: (node, host) => `fd00:244:0:${node}::${host || ''}`,
    service: (host) => `fd00:96::${host}`,
    ...{ outside: '2001:db8::10', cluster: 'fd00:244::/48', bits: 64, full: 128, any: '::', loopback: '::1' },
    ...{ ip: 'ip -6', nft: 'ip6', tables: 'ip6tables', headers: 70 },
  },
};

const CALICO_GATEWAY = '169.254.1.1';

/** Each gives the lines for the node and for the pod. */
const attachments = {
  bridge: ({ bits }, { gateway }, { veth, address }) => [
    `ip link set ${veth} master cni0; ip link set ${veth} type bridge_slave hairpin on`,
    `ip addr add ${address}/${bits} dev eth0; ip route add default via ${gateway}`,
  ],
  ptp: (_, { gateway }, { veth, address }) => [
    `ip addr add ${gateway} dev ${veth}; ip route add ${address} dev ${veth}`,
    `ip addr add ${address} dev eth0; ip route add ${gateway} dev eth0; ip route add default via ${gateway}`,
  ],
  // As Calico does it.
  proxyArp: (_, __, { veth, address }) => [
    `sysctl -qw net.ipv4.conf.${veth}.proxy_arp=1 net.ipv4.neigh.${veth}.proxy_delay=0; ip route add ${address} dev ${veth}`,
    `ip addr add ${address} dev eth0; ip route add ${CALICO_GATEWAY} dev eth0; ip route add default via ${CALICO_GATEWAY}`,
  ],
  // As the AWS plugin does it.
  fixedNeighbour: (_, __, { veth, address, vethMac }) => [
    `ip route add ${address} dev ${veth}`,
    `ip addr add ${address} dev eth0; ip route add ${CALICO_GATEWAY} dev eth0; ip route add default via ${CALICO_GATEWAY}
     ip neighbour add ${CALICO_GATEWAY} lladdr ${vethMac} dev eth0 nud permanent`,
  ],
};

export const attachmentsIn = (family) => Object.keys(attachments).slice(0, family === 'ipv4' ? 4 : 2);

export const vxlan = (plan, node, { id = 1, port = 8472 } = {}) => {
  const { peer } = node;
  return `ip link add overlay0 address ${node.mac} mtu ${1500 - plan.headers} type vxlan id ${id} local ${node.address} dev eth0 dstport ${port} nolearning
    ip addr add ${node.end} dev overlay0; ip link set overlay0 up
    ip neighbour add ${peer.end} lladdr ${peer.mac} dev overlay0 nud permanent
    bridge fdb add ${peer.mac} dev overlay0 dst ${peer.address}
    ip route add ${peer.subnet} via ${peer.end} dev overlay0 onlink`;
};

/** Takes away all that the last layout and its fault left. */
const wipe = (isNode) => `ip link del group 1 2>/dev/null || true
  for link in cni0 overlay0 lan; do [ ! -e /proc/sys/net/ipv4/conf/$link ] || ip link del $link || ! ip link show $link; done
  nft flush ruleset
  for tool in ip ip6; do for table in $(cat /proc/net/\${tool}_tables_names); do echo "*$table"; echo COMMIT; done | \${tool}tables-legacy-restore; done
  ${isNode ? 'for tool in ip ip6; do ! grep -q filter /proc/net/${tool}_tables_names || ${tool}tables-legacy -w -P FORWARD ACCEPT; done' : ''}
  for ip in ip 'ip -6'; do $ip route flush table main 2>/dev/null || true; $ip rule del priority 100 2>/dev/null || true; done
  ip link set lo up`;

// New links need no duplicate address detection, and a burst of rejections must not run into the ICMP rate limit.
const kernel = (forwarding, bridgeCalls, rpFilter = 0) => `sysctl -qw net.ipv6.conf.{all,default}.accept_dad=0 \
  net.ipv4.conf.{all,default}.send_redirects=0 net.ipv4.conf.{all,default}.rp_filter=${rpFilter} \
  net.{ipv4.icmp_,ipv6.icmp.}ratelimit=0 net.ipv4.ip_forward=${forwarding} net.ipv6.conf.all.forwarding=${forwarding} \
  net.bridge.bridge-nf-call-ip{,6}tables=${bridgeCalls}`;

// With one segment at most, a link sees each packet at its real size, as a wire does.
const veth = (name, mac, peer, { pid }, mtu) => {
  const settings = `mtu ${mtu} gso_max_segs 1`;
  return `ip link add ${name} address ${mac} group 1 ${settings} type veth peer name ${peer} ${settings} netns ${pid}
    ip link set ${name} up`;
};

function nodePortRules({ tables }, proxy, { address }) {
  const tool = `${tables}-${proxy === 'iptables-legacy' ? 'legacy' : 'nft'} -w -t nat`;
  const match = `-p tcp --dport ${NODE_PORT} -m addrtype --dst-type LOCAL`;
  return `${tool} -A PREROUTING ${match} -j DNAT --to-destination '${withPort(address, PORT)}'
    ${tool} -A POSTROUTING -p tcp -m conntrack --ctstate DNAT --ctorigdstport ${NODE_PORT} -j MASQUERADE`;
}

function filesOf({ bits }, node) {
  const plugin = node.attachment === 'bridge' ? { type: 'bridge', bridge: 'cni0', isGateway: true } : { type: 'ptp' };
  const ipam = { type: 'host-local', ranges: [[{ subnet: node.subnet }]] };
  const config = { cniVersion: '1.0.0', name: 'lab', plugins: [{ ...plugin, ipMasq: true, ipam }] };
  const results = node.pods.map(({ name, veth: link, address }) => {
    const interfaces = [...(plugin.bridge ? [{ name: 'cni0' }] : []), { name: link }, { name: 'eth0', sandbox: 'x' }];
    const cniArgs = Object.entries({ K8S_POD_NAMESPACE: 'default', K8S_POD_NAME: name });
    const result = { interfaces, ips: [{ address: `${address}/${bits}` }] };
    return [
      `/var/lib/cni/results/lab-${name}-eth0`,
      JSON.stringify({ containerId: name, networkName: 'lab', cniArgs, result }),
    ];
  });
  return { ...kubeletFiles, '/etc/cni/net.d/10-lab.conflist': JSON.stringify(config), ...Object.fromEntries(results) };
}

const ofNetwork =
  `sysctl networkStatistics links neighbours tunnelEndpoints pinnedMacs routes routingRules listeners connections
  firewallTables bridgeTables iptablesChain legacyChain nftChain nftSet ipsetNames ipset forgetFirewall`.split(/\s+/);
const ownHost = defineFact((host) => Promise.resolve(host));

export const apiPod = ({ name, address }, more = {}) => ({
  ...{ namespace: 'default', name, uid: name, labels: {}, createdAt: 0, deleting: false, phase: 'Running' },
  ...{ hostNetwork: false, ips: [address], containers: [], ...more },
});

/** The real listing, from a /proc that shows only these pods' own processes. The machine has other tests' pods too. */
async function namespacesOf(pods) {
  const pids = pods.map(({ space }) => String(space.pid));
  class OwnProcesses extends Disk {
    list = async (path) => (path === '/proc' ? (await super.list(path)).filter(({ name }) => pids.includes(name)) : []);
  }
  const disk = new OwnProcesses('/');
  return listNamespaces({ disk, ownDisk: disk });
}

/** The node as nodenet reads it, ten minutes from now, so that no pod is new. It sees its own pods' processes only. */
async function readNode(t, layout, node, { host = {}, files = {}, memory, settings, calls = [] } = {}) {
  const ended = new AbortController();
  t.teardown(() => ended.abort());
  const live = liveMachine({ hostRoot: '/' }).open(ended.signal);
  const inNode =
    (method) =>
    (...args) =>
      live.inNamespace(node.space.netns, method, ...args);
  const facts = stagedFacts(t, {
    ...{ memory, settings, files: { ...filesOf(layout.plan, node), ...files } },
    host: {
      ...Object.fromEntries(ofNetwork.map((method) => [method, inNode(method)])),
      inNamespace: (...args) => calls.push(args) && live.inNamespace(...args),
      namespaces: () => namespacesOf(node.pods),
      clock: { now: Date.now() + 600_000, bootedAt: 0 },
      ...(layout.listed && { apiPods: node.pods.map((pod) => apiPod(pod)) }),
      ...host,
    },
  });
  return { name: node.name, facts, host: await facts.get(ownHost) };
}

/**
 * - `attachments`: for each node, `bridge`, `ptp`, `proxyArp` or `fixedNeighbour`.
 * - `tunnel`: VXLAN, and otherwise plain routes.
 * - `linkPrefix`: how the names of the pods' links start.
 * - `listed`: a stand-in for the API server lists the pods.
 */
export async function stageLayout(spaces, options = {}) {
  const {
    family = 'ipv4',
    attachments: kinds = ['bridge', 'ptp'],
    tunnel = false,
    proxy = 'iptables-nft',
    rpFilter = 0,
  } = options;
  const plan = plans[family];
  const mtu = tunnel ? 1500 - plan.headers : 1500;
  const nodes = [1, 2].map((n) => ({
    ...{ name: `node${n}`, space: spaces[`node${n}`], address: plan.lan(10 + n), mac: `02:00:00:00:00:1${n}` },
    ...{
      subnet: `${plan.pods(n, 0)}/${plan.bits}`,
      gateway: plan.pods(n, 1),
      end: plan.pods(n, family === 'ipv4' ? 0 : 'ff'),
    },
    attachment: kinds[n - 1],
  }));
  for (const [index, node] of nodes.entries()) {
    node.peer = nodes[1 - index];
    node.pods = ['a', 'b'].map((letter, at) => ({
      ...{
        name: `${letter}${index + 1}`,
        space: spaces[`${letter}${index + 1}`],
        node,
        veth: `${options.linkPrefix ?? 'veth'}${letter}${index + 1}`,
      },
      ...{
        address: plan.pods(index + 1, 5 + at),
        vethMac: `02:00:00:00:0${index + 1}:0${letter}`,
        service: plan.service(20 + 2 * index + at),
      },
    }));
  }
  const pods = nodes.flatMap((node) => node.pods);
  const shared = { address: plan.service(30), endpoints: [pods[1], pods[3]] };
  const services = [...pods.map((pod) => ({ address: pod.service, endpoints: [pod] })), shared].flatMap(
    ({ address, endpoints }, index) =>
      ['tcp', 'udp'].map((protocol) => ({
        ...{ name: `default/s${index}:${protocol}`, address, protocol, port: 80 },
        endpoints: endpoints.map((pod) => [pod.address, PORT]),
      })),
  );
  // Nothing calls it. The node's needed flows ask for it.
  for (const protocol of ['tcp', 'udp']) {
    const endpoints = [[pods[3].address, 53]];
    services.push({
      name: `kube-system/kube-dns:${protocol}`,
      address: plan.service(10),
      protocol,
      port: 53,
      endpoints,
    });
  }
  const tool = `${plan.tables}-${proxy === 'iptables-legacy' ? 'legacy' : 'nft'}`;
  const masquerade = `POSTROUTING -s ${plan.cluster} ! -d ${plan.cluster} -j MASQUERADE`;
  const [load, rules] = proxy === 'nftables' ? ['nft -f -', nftServices] : [`${tool}-restore`, iptablesServices];

  await Promise.all([
    spaces.outside.sh(`${wipe()}\n${kernel(1, 0)}`),
    ...nodes.map(({ space }) => space.sh(`${wipe(true)}\n${kernel(1, 1, rpFilter)}`)),
    ...pods.map(({ space }) => space.sh(`${wipe()}\n${kernel(0, 0)}`)),
    ...Object.values(spaces).map((space) => space.serve(plan.any)),
  ]);
  await spaces.outside.sh(`ip link add lan type bridge mcast_snooping 0; ip link set lan up
    ip addr add ${plan.lan(1)}/${plan.bits} dev lan; ip addr add ${plan.outside} dev lan ${family === 'ipv6' ? 'nodad' : ''}
    ${nodes.map(({ name, space }, index) => `${veth(name, `02:00:00:00:00:0${index + 1}`, 'eth0', space, 1500)}; ip link set ${name} master lan`).join('\n')}`);
  await Promise.all(
    nodes.map(async (node) => {
      const lines = node.pods.map((pod) => attachments[node.attachment](plan, node, pod));
      const bridge = `ip link add cni0 address 02:00:00:00:0c:01 type bridge mcast_snooping 0; ip addr add ${node.gateway}/${plan.bits} dev cni0; ip link set cni0 up`;
      await node.space.sh(`ip link set eth0 up; ip addr add ${node.address}/${plan.bits} dev eth0
        ip route add default via ${plan.lan(1)}
        ${node.attachment === 'bridge' ? bridge : ''}
        ${node.pods.map((pod, index) => `${veth(pod.veth, pod.vethMac, 'eth0', pod.space, mtu)}\n${lines[index][0]}`).join('\n')}
        ${tunnel ? vxlan(plan, node) : `ip route add ${node.peer.subnet} via ${node.peer.address}`}
        ${load} <<'END'\n${rules(services, plan.cluster)}\nEND
        ${nodePortRules(plan, proxy, pods[2])}
        ${tool} -w -t nat -A ${masquerade}`);
      await Promise.all(node.pods.map(({ space }, index) => space.sh(`ip link set eth0 up; ${lines[index][1]}`)));
    }),
  );
  const layout = {
    ...options,
    family,
    tunnel,
    proxy,
    plan,
    mtu,
    nodes,
    pods,
    shared,
    tool,
    masquerade,
    outside: spaces.outside,
  };
  layout.read = (t, node, more) => readNode(t, layout, node, more);
  return layout;
}
