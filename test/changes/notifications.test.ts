import t from 'tap';
import { watchNetwork } from '../../probes/host/net/netlink-watch.ts';
import { eventually, namespace, needsRoot } from '../lab/namespace.ts';

const restore = (lines) => `printf '*nat\n${lines}\nCOMMIT\n' | iptables-nft-restore --noflush`;
const sandboxChain = `CNI-${'ab'.repeat(12)}`;

const cases = [
  ['routine', restore(':KUBE-SERVICES -\n:KUBE-SVC-A -\n-A KUBE-SERVICES -j KUBE-SVC-A')],
  [
    'routine',
    `iptables-nft -t nat -N ${sandboxChain}; iptables-nft -t nat -A POSTROUTING -s 10.244.1.9 -j ${sandboxChain}`,
  ],
  [
    'routine',
    'nft "add table ip kube-proxy; add set ip kube-proxy s { type ipv4_addr; }; add element ip kube-proxy s { 10.96.0.9 }"',
  ],
  [
    'routine',
    'ip link add cali0123456789a type veth peer name veth01234567; ip link set cali0123456789a up; ip link set veth01234567 up',
  ],
  ['routine', 'ip route add 10.244.1.9 dev cali0123456789a; ip link del cali0123456789a'],
  ['urgent', 'iptables-nft -t nat -F KUBE-SERVICES'],
  ['urgent', restore('-A KUBE-SERVICES -j ACCEPT\n-A KUBE-SERVICES -j RETURN\n-A POSTROUTING -j RETURN')],
  ['urgent', restore('-F POSTROUTING')],
  ['urgent', 'nft delete table ip kube-proxy'],
  ['urgent', 'nft "add table ip nat { flags dormant; }"'],
  ['urgent', 'ip link add eth0 type bridge'],
  ['urgent', 'ip addr add 10.0.0.1/24 dev eth0'],
  ['urgent', 'ip link add cni0 address 02:00:00:00:00:01 type bridge; ip link add veth0a type veth peer name veth0b'],
  ['routine', 'ip link set veth0a master cni0'],
  ['urgent', 'ip -6 route add blackhole fd00::/64'],
  ['urgent', 'ip -6 rule add to fd00::/64 prohibit'],
  ['urgent', 'sysctl -qw net.ipv4.conf.all.rp_filter=1'],
];

t.test("the kernel's notifications tell routine from news", { skip: needsRoot('iptables-nft', 'nft') }, async (t) => {
  const ns = await namespace(t);
  const ending = new AbortController();
  t.teardown(() => ending.abort());
  await ns.sh('iptables-nft -t nat -A POSTROUTING -j ACCEPT; sysctl -qw net.ipv4.conf.all.rp_filter=0');
  let heard = [];
  for (const part of ['route', 'netfilter'])
    watchNetwork(part, { signal: ending.signal, netns: `/proc/${ns.pid}/ns/net` }, (it) => heard.push(it)).catch(
      () => {},
    );
  await eventually(
    'both sockets',
    async () => (await ns.sh('cat /proc/net/netlink')).match(/ 00000040 | 0[0-9a-f]{4}5d1 /g)?.length === 2,
  );

  for (const [expected, script] of cases) {
    heard = [];
    await ns.sh(script);
    await eventually(`word of ${script}`, () => heard.length > 0, 10);
    await ns.sh('true');
    t.equal(heard.every(({ routine }) => routine) ? 'routine' : 'urgent', expected, script.replaceAll('\n', ' '));
  }
});
