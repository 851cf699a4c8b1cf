import t from 'tap';
import { liveMachine } from '../../probes/host/live.ts';
import { scratch, writeTree } from '../lab/host.ts';

const hostWith = (t, files) =>
  liveMachine({ hostRoot: writeTree(scratch(t), files) }).open(new AbortController().signal);

/** Each line of a file, and what is kept of it where that is not nothing. `true` means all of it. */
const files = {
  '/etc/sysctl.d/10-net.conf': [
    ['# SECRET'],
    ['net.ipv4.ip_forward = 1', true],
    ['-net/ipv4/conf/eth0.1/rp_filter=2\r', true],
    ['-net.ipv4.conf.all.rp_filter', true],
    ['net.ipv4.ip_local_port_range = 1024\t65535', true],
    ['net.ipv4.ip_forward = true', true],
    ['net.ipv4.ip_forward = 0 # SECRET', 'net.ipv4.ip_forward = 0 #…'],
    ['net.ipv4.tcp_fastopen_key = 00000001-00000002-00000003-00000004'],
    ['net.ipv6.conf.*.stable_secret = 1:2:3:4:5:6:7:8'],
    ['kernel.core_pattern = |/bin/upload SECRET'],
    ['; SECRET\rnet.ipv4.ip_forward=0\rkernel.x=SECRET\r', '#\rnet.ipv4.ip_forward=0\r#\r'],
  ],
  '/etc/modules': [['br_netfilter', true], ['# SECRET'], ['zram key=SECRET'], ['SECRET']],
  '/lib/modules/6.1/modules.builtin': [['kernel/net/netfilter/xt_mark.ko', true], ['kernel/SECRET.ko']],
  '/etc/resolv.conf': [
    ['\ufeffnameserver 192.0.2.1'],
    ['# SECRET\rnameserver 192.0.2.2'],
    ['nameserver 192.0.2.3 # SECRET', 'nameserver 192.0.2.3'],
    ['nameserver 127.0.0.1#5353', true],
    ['search a.example b.example ; SECRET', 'search a.example b.example'],
    ['options ndots:2 #SECRET', 'options ndots:2'],
    ['token SECRET'],
  ],
  '/run/flannel/subnet.env': [
    ['FLANNEL_SUBNET=10.244.1.1/24\r', true],
    ['FLANNEL_MTU=1450 # SECRET', 'FLANNEL_MTU=1450 #…'],
    ['FLANNEL_ETCD_PASSWORD=SECRET'],
  ],
  '/etc/systemd/system/nftables.service': [
    ['Environment=TOKEN=SECRET'],
    ['ExecStart=/sbin/nft -D key=SECRET -f /etc/nftables.conf', 'ExecStart=/sbin/nft -f /etc/nftables.conf'],
    ['ExecReload=/sbin/nft \'flush ruleset; include "/etc/nftables.conf";\'', true],
  ],
  '/etc/nftables.conf': [
    ['# https://me:SECRET@wiki.example/flush ruleset'],
    ['define key = SECRET; flush ruleset # SECRET', 'flush ruleset'],
  ],
  '/etc/firewalld/firewalld.conf': [['DefaultZone=SECRET'], ['FlushAllOnReload=yes', true]],
  '/etc/iptables/rules.v4': [['*nat', true], ['-A OUTPUT -m comment --comment SECRET']],
  '/var/lib/calico/nodename': [
    ['node1', true],
    ['SECRET', '…'],
  ],
};

t.test('only what checks use is kept of a file, on the line where it stood', async (t) => {
  for (const [path, lines] of Object.entries(files)) {
    const kept = await hostWith(t, { [path]: lines.map(([line]) => line).join('\n') }).text(path);
    t.same(
      kept.split('\n'),
      lines.map(([line, expected = '']) => (expected === true ? line : expected)),
      path,
    );
  }
});

t.test('a file of no known kind is refused, and a config can point at none', async (t) => {
  const host = hostWith(t, { '/etc/shadow': 'root:SECRET:1:\nnameserver 192.0.2.1' });
  await t.rejects(host.text('/etc/shadow'), /does not read \/etc\/shadow/);
  t.equal(await host.text('/etc/shadow', 'resolver'), '\nnameserver 192.0.2.1');
});

t.test('a saved firewall loses its remarks, comments and variables', async (t) => {
  const lines = [
    ['# drop SECRET'],
    ['define table_key = SECRET'],
    ['table inet fw { # SECRET', 'table inet fw {'],
    ['  include "/etc/nft#1/*.nft"', 'include "/etc/nft#1/*.nft"'],
    ['tcp dport 23 drop comment "a # SECRET"', 'tcp dport 23 drop comment "…"'],
    ['-A INPUT -m comment --comment SECRET -j DROP', '-A INPUT -m comment --comment "…" -j DROP'],
    ['-A INPUT -m comment --comment "a \\" SECRET" -j DROP', '-A INPUT -m comment --comment "…" -j DROP'],
    ['-A KUBE-FORWARD -j DROP'],
    ['PASSWORD=SECRET'],
  ];
  t.same(
    await hostWith(t, { '/rules': lines.map(([line]) => line).join('\n') }).savedFirewall('/rules'),
    lines.flatMap(([, text], index) => (text ? [{ number: index + 1, text }] : [])),
  );
});
