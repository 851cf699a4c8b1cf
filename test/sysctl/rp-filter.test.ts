import t from 'tap';
import { kubeletFiles, scratch, writeTree } from '../lab/host.ts';
import { connect, namespace } from '../lab/namespace.ts';
import { dial, listen, stageNode } from '../lab/node.ts';
import { breaksAndMends, faults, onKernel } from './real-node.ts';
import { runRemedy } from './remedies.ts';
import { evidenceOf } from './verdict.ts';

t.test('strict mode, where the way back is another interface', onKernel, async (t) => {
  const lab = await stageNode(t, { files: { '/etc/sysctl.d/cis.conf': 'net.ipv4.conf.all.rp_filter=1\n' } });
  await lab.node.sh('sysctl -w net.ipv4.conf.all.rp_filter=1');
  t.same(await faults(lab), [], 'it does no harm with one interface');

  // As on a cloud node with a second interface: a mark sends the pods' traffic out by it, and the main table knows nothing of it.
  await connect(lab.controlPlane, 'second', lab.node, 'eth1');
  await lab.controlPlane.sh(`ip addr add 10.78.0.1/24 dev second; ip route replace ${lab.ip.podSubnet} via 10.78.0.11`);
  await lab.node.sh(`ip addr add 10.78.0.11/24 dev eth1; ip route add ${lab.ip.peerSubnet} via 10.78.0.1 table 7
    iptables -t mangle -A PREROUTING -i cni0 -j MARK --set-mark 7; ip rule add fwmark 7 lookup 7`);
  await lab.peer.sh(`ip route del ${lab.ip.podSubnet}`);
  const expected = { check: 'sysctl.rp-filter', remedy: { commands: ['sysctl -w net.ipv4.conf.eth1.rp_filter=2'] } };
  const finding = await breaksAndMends(t, lab, [lab.pod, lab.ip.peerPod, 8080], expected);
  t.ok(evidenceOf(finding).includes('/etc/sysctl.d/cis.conf:1: net.ipv4.conf.all.rp_filter=1'));
});

// Cilium's links and routes, without its eBPF programs: a bridge stands in for the redirect from cilium_host to the pod.
t.test("systemd's loose mode on Cilium's pod links", onKernel, async (t) => {
  const [node, pod] = await Promise.all([namespace(t), namespace(t)]);
  await Promise.all([connect(node, 'lxc1a', pod, 'eth0'), connect(node, 'cilium_host', pod, 'back')]);
  await node.sh(`ip addr add 10.0.0.1/24 dev cilium_host; ip link set lxc1a address 02:00:00:00:00:01
    sysctl -w net.ipv4.ip_forward=1 net.ipv4.conf.{all,lxc1a,cilium_host}.rp_filter=0`);
  await pod.sh(`ip addr add 10.0.0.5/32 dev eth0; ip route add 10.0.0.1 dev eth0
    ip neighbour add 10.0.0.1 lladdr 02:00:00:00:00:01 dev eth0; sysctl -w net.ipv4.conf.{all,back}.rp_filter=0`);
  await listen(node, 'tcp:80');
  const vendor = {
    '/usr/lib/sysctl.d/50-default.conf': 'net.ipv4.conf.*.rp_filter = 2\n-net.ipv4.conf.all.rp_filter\n',
  };
  const root = writeTree(scratch(t), { ...kubeletFiles, ...vendor });
  const findings = async () => (await node.check('--host-root', root, '--only', 'sysctl.rp-filter')).findings;
  t.equal(await dial(pod, '10.0.0.1', 80), 'ok');

  await node.sh('sysctl -w net.ipv4.conf.lxc1a.rp_filter=2');
  t.equal(await dial(pod, '10.0.0.1', 80, { wait: 400 }), 'timeout');
  const [finding] = await findings();
  t.match(evidenceOf(finding), [
    /lxc1a.rp_filter = 2; needed: 0/,
    /50-default.conf:1: net.ipv4.conf.\*/,
    /IPReversePathFilter [1-9]/,
  ]);

  await runRemedy(node, root, [...finding.remedy.commands, ...finding.remedy.persist]);
  t.equal(await dial(pod, '10.0.0.1', 80), 'ok');
  t.same(await findings(), []);

  await node.sh('sysctl -w net.ipv4.conf.lxc1a.rp_filter=2; ip route add 10.0.0.5 dev lxc1a');
  t.same(await findings(), [], 'with a route for each pod it does no harm');
});
