import t from 'tap';
import { flannelLink } from '../../probes/route/flannel-link.ts';
import { flannelPeers } from '../../probes/route/flannel-peers.ts';
import { needsRoot } from '../lab/namespace.ts';
import { dial } from '../lab/node.ts';
import { run } from '../proxy/inspector.ts';
import { stageFlannel } from './flannel.ts';

t.setTimeout(600_000);

t.test('a real VXLAN link', { skip: needsRoot('bridge', 'iptables-nft'), timeout: 300_000 }, async (t) => {
  const { lab, peer, api, node, problems } = await stageFlannel(t, flannelLink, 'ipv4');
  const crosses = async (wait) => (await dial(lab.peerPod, lab.ip.pod, 8080, { wait })) === 'ok';
  const only = (problem) => ({ length: 1, 0: problem });
  await lab.node.sh('ip link add nat0 type bridge; ip address add 10.0.2.15/24 dev nat0; ip link set nat0 up');
  t.same([await problems(), await problems(api(peer()))], [[], []], 'a NAT adapter that flannel does not use');
  t.ok(await crosses());

  const toPeer = (address) => `bridge fdb replace 02:00:00:00:00:12 dev flannel.1 dst ${address} self`;
  await lab.node.sh(toPeer('10.0.2.15'));
  t.notOk(await crosses(300));
  const vagrant = api(peer({ address: '10.0.2.15' }));
  const shared = { severity: 'critical', summary: /10.0.2.15, which is this node's own address on nat0$/ };
  t.match(await problems(vagrant), only({ ...shared, evidence: [{ source: 'Node peer' }] }));
  t.match(await problems(), only(shared), 'with no API server');
  await lab.node.sh(toPeer(lab.ip.peer));
  t.same(await node.problems(flannelPeers, { host: vagrant }), [], 'no entry to this node itself is ever advised');

  await lab.node.sh('ip address add 10.244.1.0/31 dev flannel.1; ip address del 10.244.1.0/32 dev flannel.1');
  t.same(await problems(), [], 'another prefix length');
  await lab.node.sh('ip address add 10.9.9.9/32 dev flannel.1; ip address del 10.244.1.0/31 dev flannel.1');
  const [lost] = await problems();
  t.match(lost, { subject: 'flannel.1 address', severity: 'warning' });
  await run(lab.node, lost.remedy.commands);
  t.same(await problems(), []);

  await lab.node.sh('ip address flush dev flannel.1');
  t.equal(await lab.node.sh('ip route show dev flannel.1'), '');
  t.match(await problems(), only({ subject: 'flannel.1 address' }), 'also when the routes went with its last address');
  await lab.node.sh(`ip address add 10.244.1.0/32 dev flannel.1
    ip route add 10.244.2.0/24 via 10.244.2.0 dev flannel.1 onlink`);

  // The kernel forgets a link's neighbours when its MAC address changes.
  const setMac = (mac) => `ip link set flannel.1 address ${mac}
    ip neighbour replace 10.244.2.0 lladdr 02:00:00:00:00:12 dev flannel.1 nud permanent`;
  await lab.node.sh(setMac('02:00:00:00:00:99'));
  t.notOk(await crosses(300));
  t.match(await problems(api(peer())), only({ subject: 'flannel.1 MAC address', severity: 'critical' }));
  await lab.node.sh(setMac('02:00:00:00:00:11'));
  t.ok(await crosses());

  const bindTo = (local, device, remote = lab.ip.peer) =>
    lab.node.sh(`ip link del flannel.1
      ip link add flannel.1 address 02:00:00:00:00:11 type vxlan id 1 local ${local} dev ${device} dstport 8472 nolearning
      ip address add 10.244.1.0/32 dev flannel.1; ip link set flannel.1 up; ${setMac('02:00:00:00:00:11')}
      ${toPeer(remote)}; ip route add 10.244.2.0/24 via 10.244.2.0 dev flannel.1 onlink`);
  const publish = (address) => lab.peer.sh(`bridge fdb replace 02:00:00:00:00:11 dev flannel.1 dst ${address} self`);
  await Promise.all([bindTo('10.0.2.15', 'nat0'), publish('10.0.2.15')]);
  t.notOk(await crosses(300));
  t.match(await problems(), only({ summary: /took 10.0.2.15 on nat0/, remedy: { text: /--iface=eth0/ } }));
  await bindTo('10.0.2.15', 'nat0', '10.0.2.16');
  t.same(await problems(), [], 'a second network that the peers are on too');
  await Promise.all([bindTo(lab.ip.node, 'eth0'), publish(lab.ip.node)]);
  t.ok(await crosses());
  t.same(await problems(), []);

  await lab.node.sh(`ip link del flannel.1; ip link add flannel.1 type vxlan id 2 local 10.77.0.99 dstport 8472
    ip address add 10.244.1.0/32 dev flannel.1; ip link set flannel.1 up`);
  t.same(await problems(), [], 'a link that carries no route');
  await lab.node.sh('ip route add 10.244.2.0/24 via 10.244.2.0 dev flannel.1 onlink');
  t.match(await problems(), [{ subject: 'flannel.1 VNI' }, { subject: 'flannel.1 local address' }]);
});
