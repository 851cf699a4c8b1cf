import t from 'tap';
import { needsRoot } from '../lab/namespace.ts';
import { stageProbed } from './lab.ts';

const skip = needsRoot('iptables', 'nft', 'busybox');
const ONLY = 'traffic.packet-size';
t.setTimeout(300_000);
t.jobs = 3;

/** Whether an IP packet of this size gets from an ordinary pod to the peer's and back. */
const passes = async (lab, size) =>
  (await lab.secondPod.start(['busybox', 'ping', '-c1', '-W1', `-s${size - 28}`, lab.ip.peerPod])).exitCode === 0;

async function stage(t, options) {
  const lab = await stageProbed(t, options);
  // The search must do with the few errors that a real peer sends.
  for (const space of [lab.peer, lab.peerPod]) await space.sh('sysctl -qw net.ipv4.icmp_ratelimit=1000');
  return lab;
}

for (const [name, options, largest] of [
  ['from the probe pod', {}, 1337],
  ['from the node, through a tunnel', { network: 'vxlan', probePod: false }, 1287],
]) {
  t.test(`finds the size at which loss starts ${name}`, { skip }, async (t) => {
    const lab = await stage(t, options);
    t.match(await lab.look(ONLY), { status: 'ok', reason: /^(1500|1450) bytes/ });
    await lab.between('ip length > 1337 drop');
    t.same([await passes(lab, largest), await passes(lab, largest + 1)], [true, false]);
    const { findings } = await lab.look(ONLY);
    t.match(findings, [{ severity: 'warning', summary: `Packets of more than ${largest} bytes` }]);
    if (options.network) t.match(findings[0].remedy.text, 'carries 1337 and must carry 1500');
  });
}

t.test("a limit so low that the peer's answers are lost too", { skip }, async (t) => {
  const lab = await stage(t, { network: 'vxlan', probePod: false });
  await lab.between('ip length > 500 drop');
  t.same([await passes(lab, 450), await passes(lab, 451)], [true, false]);
  t.match((await lab.look(ONLY)).findings, [{ severity: 'warning', summary: /^Packets of .* are lost, while small/ }]);
});

t.test("a pod's route has a smaller MTU than its link, as under Cilium", { skip }, async (t) => {
  const lab = await stage(t, {});
  await lab.pod.sh('ip route replace $(ip route show default) mtu 1450');
  t.match(await lab.look(ONLY), { status: 'ok', checks: [{ status: 'pass' }] });
  await lab.between('ip length > 1337 drop');
  t.match((await lab.look(ONLY)).findings, [{ summary: 'Packets of more than 1337 bytes' }]);
});

t.test('stays quiet', { skip }, async (t) => {
  const lab = await stage(t, { network: 'vxlan' });
  t.match(
    await lab.look(ONLY),
    { status: 'ok', checks: [{ status: 'pass' }] },
    "the node tells the pod of the tunnel's MTU",
  );
  await lab.pod.sh('ip link set eth0 mtu 1450');
  await lab.node.sh('ip link set veth0a mtu 1450');
  await lab.peer.sh('iptables -A INPUT -p udp --dport 20261 -j DROP');
  t.match(await lab.look(ONLY), { status: 'ok', checks: [{ status: 'skipped' }] }, 'UDP of every size is dropped');
});
