// The faults that can be planted in a layout. Each gives `plant`, and `is`: what the named cause must look like.
// One that does not fit the layout gives nothing.
import { PORT, vxlan } from './layout.ts';

const WRONG_MAC = '02:00:00:00:99:99';
const onNode = ({ name }) => `node ${name}`;
const inPod = ({ name }) => `pod default/${name}`;

/** `text` must be in the cause's summary or evidence. */
const fault = ({ space }, script, kind, place, text) => ({
  script,
  plant: () => space.sh(script),
  is: { kind, place, text },
});

/** A DROP or REJECT in one of the three stores. */
function rule({ plan, roll }, hook, matches) {
  const [iptables, nft] = roll.pick(matches);
  const action = hook === 'prerouting' || hook === 'postrouting' ? 'drop' : roll.pick(['drop', 'reject']);
  const store = roll.pick(['nft', 'legacy', 'native']);
  if (store === 'native')
    return `nft 'table inet t { chain c { type filter hook ${hook} priority -5; ${nft} ${action} comment "planted"; }; }'`;
  const table = hook.endsWith('routing') ? 'mangle' : 'filter';
  return `${plan.tables}-${store} -w -t ${table} -I ${hook.toUpperCase()} ${iptables} -m comment --comment planted -j ${action.toUpperCase()}`;
}

// None matches ICMP, which neighbour discovery needs.
const portMatches = ['tcp', 'udp'].flatMap((protocol) =>
  ['sport', 'dport'].map((side) => [`-p ${protocol} --${side} ${PORT}`, `${protocol} ${side} ${PORT}`]),
);
const addressMatches = ({ nft }, address) =>
  ['s', 'd'].map((side) => [`-p tcp -${side} ${address}`, `${nft} ${side}addr ${address} meta l4proto tcp`]);
const outerMatch = [['-p udp --dport 8472', 'udp dport 8472']];

const ofRules = {
  'a rule on the node': (it) => {
    const hook = it.roll.pick(['prerouting', 'forward', 'forward', 'input', 'output', 'postrouting']);
    const script = rule(it, hook, [...portMatches, ...addressMatches(it.plan, it.roll.pick(it.pods).address)]);
    return fault(it.node, script, 'rule', onNode(it.node), /planted/);
  },
  'a DROP policy': ({ node, tool }) => fault(node, `${tool} -w -P FORWARD DROP`, 'rule', onNode(node), /FORWARD DROP/),
  'a rule in the pod': (it) =>
    fault(it.pod, rule(it, it.roll.pick(['input', 'output']), portMatches), 'rule', inPod(it.pod), /planted/),
  'a rule in a bridge table': ({ node, pod, plan, roll }) => {
    const [hook, match] = roll.pick([
      ['prerouting', `iifname ${pod.veth}`],
      ['input', `${plan.nft} saddr ${pod.address}`],
      ['forward', `oifname ${pod.veth}`],
      ['output', `oifname ${pod.veth}`],
      ['postrouting', `${plan.nft} daddr ${pod.address}`],
    ]);
    const script = `nft 'table bridge t { chain c { type filter hook ${hook} priority -200; ${match} meta l4proto tcp drop comment "planted"; }; }'`;
    return node.attachment === 'bridge' && fault(node, script, 'rule', onNode(node), /planted/);
  },
  'a queue with no program': ({ node, tool, roll }) => {
    const script = `${tool} -w -t mangle -I FORWARD -p udp -j NFQUEUE --queue-num 3 ${roll.chance(30) ? '--queue-bypass' : ''}`;
    return fault(node, script, 'rule', onNode(node), /no program is bound/);
  },
  'no Service rules': ({ node, tool, proxy }) => {
    const flush = proxy === 'nftables' ? undefined : `${tool} -w -t nat -F KUBE-SERVICES`;
    return flush && fault(node, flush, 'untranslated', onNode(node), /translates/);
  },
  'no masquerade': ({ node, tool, masquerade }) =>
    fault(node, `${tool} -w -t nat -D ${masquerade}`, 'masquerade', onNode(node), /masqueraded/),
};

const ofRoutes = {
  'no forwarding': ({ node, family }) => {
    const key = family === 'ipv4' ? 'net.ipv4.ip_forward' : 'net.ipv6.conf.all.forwarding';
    return fault(node, `sysctl -qw ${key}=0`, 'sysctl', onNode(node), /forward/);
  },
  'a bridge that skips netfilter': ({ node, plan }) =>
    node.attachment === 'bridge' &&
    fault(node, `sysctl -qw net.bridge.bridge-nf-call-${plan.tables}=0`, 'sysctl', onNode(node), /bridge-nf-call/),
  'no route to the peer': ({ node }) =>
    fault(node, `ip route del ${node.peer.subnet}`, 'route', onNode(node), /no route/),
  'a wrong route to the peer': ({ node, plan, tunnel }) =>
    !tunnel && fault(node, `ip route replace ${node.peer.subnet} via ${plan.lan(99)}`, 'route', onNode(node), /99/),
  'a refusing route': ({ node, pods, roll }) => {
    const type = roll.pick(['blackhole', 'unreachable', 'prohibit']);
    return fault(node, `ip route replace ${type} ${roll.pick(pods).address}`, 'route', onNode(node), new RegExp(type));
  },
  'a refusing routing rule': ({ node, pods, plan, roll }) =>
    fault(
      node,
      `${plan.ip} rule add priority 100 to ${roll.pick(pods).address} prohibit`,
      'route',
      onNode(node),
      /prohibit/,
    ),
  'no route to the pod': ({ node, pod }) =>
    node.attachment !== 'bridge' && fault(node, `ip route del ${pod.address}`, 'route', onNode(node), /missing route/),
};

const ofLinks = {
  'a veth that is down': ({ node, pod }) =>
    fault(node, `ip link set ${pod.veth} down`, 'link', onNode(node), /veth.* is down/),
  'a veth that is gone': ({ node, pod, listed }) =>
    listed && fault(node, `ip link del ${pod.veth}`, 'link', onNode(node), /is gone/),
  'a veth off its bridge': ({ node, pod }) =>
    node.attachment === 'bridge' &&
    fault(node, `ip link set ${pod.veth} nomaster`, 'link', onNode(node), /off its bridge/),
  'a bridge that is down': ({ node }) =>
    node.attachment === 'bridge' && fault(node, 'ip link set cni0 down', 'link', onNode(node), /cni0 is down/),
  'a bridge that is gone': ({ node }) =>
    node.attachment === 'bridge' && fault(node, 'ip link del cni0', 'link', onNode(node), /off their bridge/),
  'no hairpin': ({ node, roll }) => {
    const lines = node.pods.map(({ veth }) => `ip link set ${veth} type bridge_slave hairpin off`);
    if (roll.chance(40)) lines.push('ip link set cni0 promisc on');
    return node.attachment === 'bridge' && fault(node, lines.join('\n'), 'hairpin', onNode(node), /hairpin is off/);
  },
  'no proxy ARP': ({ node, pod }) =>
    node.attachment === 'proxyArp' &&
    fault(node, `sysctl -qw net.ipv4.conf.${pod.veth}.proxy_arp=0`, 'neighbour', inPod(pod), /169\.254\.1\.1/),
  'a veth with a new MAC address': ({ node, pod }) =>
    node.attachment === 'fixedNeighbour' &&
    fault(node, `ip link set ${pod.veth} address ${WRONG_MAC}`, 'neighbour', inPod(pod), /wrong MAC/),
  'a wrong neighbour on the node': ({ node, pod }) => {
    const device = node.attachment === 'bridge' ? 'cni0' : pod.veth;
    const script = `ip neighbour replace ${pod.address} lladdr ${WRONG_MAC} dev ${device} nud permanent`;
    return fault(node, script, 'neighbour', onNode(node), /wrong MAC/);
  },
  'a small veth': ({ node, pod }) => fault(node, `ip link set ${pod.veth} mtu 1300`, 'mtu', onNode(node), /1300/),
  'a pulled cable': ({ node, outside }) =>
    fault({ space: outside }, `ip link set ${node.name} down`, 'link', onNode(node), /no carrier/),
};

const ofPods = {
  'no address': ({ pod }) =>
    fault(pod, 'ip addr flush dev eth0 scope global', 'address', inPod(pod), /lost its address/),
  'its own link down': ({ pod }) => fault(pod, 'ip link set eth0 down', 'link', inPod(pod), /own end/),
  'no default route': ({ pod, plan }) => fault(pod, `${plan.ip} route del default`, 'route', inPod(pod), /no route/),
  'a blackhole in the pod': ({ pod, node }) =>
    fault(pod, `ip route add blackhole ${node.peer.subnet}`, 'route', inPod(pod), /blackhole/),
  'a wrong gateway': ({ pod, plan }) =>
    fault(pod, `ip route replace default via ${plan.pods(9, 9)} dev eth0 onlink`, 'neighbour', inPod(pod), /gateway/),
  'a dead sidecar': ({ pod, tool }) =>
    fault(
      pod,
      `${tool} -w -t nat -A PREROUTING -p tcp -j REDIRECT --to-ports 15006`,
      'listener',
      inPod(pod),
      /no sidecar/,
    ),
  'no listener': ({ pod }) => ({
    plant: () => pod.space.serve(null),
    is: { kind: 'listener', place: inPod(pod), text: /Nothing listens/ },
  }),
  'a listener on loopback': ({ pod, plan }) => ({
    plant: () => pod.space.serve(plan.loopback),
    is: { kind: 'listener', place: inPod(pod), text: /loopback only/ },
  }),
};

const ofTunnel = {
  'a rule for outer packets': (it) =>
    fault(it.node, rule(it, it.roll.pick(['input', 'output']), outerMatch), 'rule', onNode(it.node), /planted/),
  'a mark that the outer packet keeps': ({ node, tool }) => {
    const script = `${tool} -w -t mangle -A FORWARD -p tcp -j MARK --or-mark 0x80000
      ${tool} -w -I OUTPUT -m mark --mark 0x80000/0x80000 -m comment --comment planted -j DROP`;
    return fault(node, script, 'rule', onNode(node), /planted/);
  },
  'no FDB entry': ({ node }) =>
    fault(node, `bridge fdb del ${node.peer.mac} dev overlay0`, 'tunnel', onNode(node), /no FDB entry/),
  'no neighbour entry': ({ node }) =>
    fault(node, `ip neighbour del ${node.peer.end} dev overlay0`, 'tunnel', onNode(node), /no neighbour entry/),
  'a far end that is this node': ({ node }) =>
    fault(
      node,
      `bridge fdb replace ${node.peer.mac} dev overlay0 dst ${node.address}`,
      'tunnel',
      onNode(node),
      /own address/,
    ),
  'a far end that is nobody': ({ node, plan }) =>
    fault(
      node,
      `bridge fdb replace ${node.peer.mac} dev overlay0 dst ${plan.lan(99)}`,
      'tunnel',
      onNode(node),
      /does not have/,
    ),
  // The kernel drops a link's neighbours when its address changes.
  'a new MAC address': ({ node, plan }) =>
    fault(
      node,
      `ip link del overlay0\n${vxlan(plan, { ...node, mac: WRONG_MAC })}`,
      'tunnel',
      onNode(node.peer),
      /99:99/,
    ),
  'ends that differ': ({ node, plan, roll }) =>
    fault(
      node,
      `ip link del overlay0\n${vxlan(plan, node, roll.pick([{ id: 2 }, { port: 4789 }]))}`,
      'tunnel',
      undefined,
      /not agree/,
    ),
  'a tunnel that is gone': ({ node }) =>
    fault(node, 'ip link del overlay0', undefined, onNode(node), /does not exist|no route to the pods/),
};

const tunnelled = Object.entries(ofTunnel).map(([name, make]) => [name, (it) => it.tunnel && make(it)]);

export const faults = { ...ofRules, ...ofRoutes, ...ofLinks, ...ofPods, ...Object.fromEntries(tunnelled) };
