import t from 'tap';
import { flannelLink } from '../../probes/route/flannel-link.ts';
import { podOverlap } from '../../probes/route/pod-overlap.ts';
import { takenAddress } from '../../probes/route/taken-address.ts';
import { needsRoot } from '../lab/namespace.ts';
import { dial } from '../lab/node.ts';
import { run } from '../proxy/inspector.ts';
import { stageFlannel } from './flannel.ts';

t.setTimeout(600_000);

t.test('on the real kernel', { skip: needsRoot('bridge', 'iptables-nft'), timeout: 300_000 }, async (t) => {
  const { lab, peer, api, node, problems } = await stageFlannel(t, takenAddress, 'ipv4');
  const { ip } = lab;
  const addressed = (more) => {
    const it = peer(more);
    return { ...it, status: { ...it.status, addresses: [{ type: 'InternalIP', address: ip.peer }] } };
  };
  const host = api(addressed());
  const crosses = async (wait) => (await dial(lab.peerPod, ip.pod, 8080, { wait })) === 'ok';
  await lab.node.sh('ip address add 10.77.0.100/32 dev eth0; ip address add 169.254.20.10/32 dev lo');
  t.same(await problems(host), [], 'a virtual IP, and the address of NodeLocal DNS');

  const owners = { [ip.pod]: 'the pod default/pod', [ip.peer]: 'the node peer', [ip.peerPod]: 'a pod on peer' };
  for (const [address, owner] of Object.entries(owners)) {
    await lab.node.sh(`ip address add ${address}/32 dev eth0`);
    t.notOk(await crosses(300));
    const found = await problems(host);
    t.match(
      found,
      { length: 1, 0: { severity: 'critical', summary: `on eth0, which is the address of ${owner}` } },
      owner,
    );
    for (const other of [podOverlap, flannelLink])
      t.same(await node.problems(other, { host }), [], `${other.id} is silent`);
    await run(lab.node, found[0].remedy.commands);
    t.ok(await crosses(), 'the remedy works');
  }

  await lab.node.sh('ip address add 10.244.2.77/24 dev veth0b');
  t.match(await problems(host), [{ severity: 'warning', subject: 'veth0b 10.244.2.77/24' }], "on a pod's link");
  await lab.node.sh('ip address del 10.244.2.77/24 dev veth0b');

  await lab.node.sh(`ip address add ${ip.peer}/32 dev eth0`);
  t.same(await problems(api(addressed({ ready: 'Unknown' }))), [], 'the address of a node that is gone');
  await lab.node.sh(`ip address add ${ip.controlPlane}/24 dev cni0`);
  t.match(await problems(), [{ summary: /the default gateway$/, remedy: { commands: undefined } }]);
  await lab.node.sh(`ip address del ${ip.controlPlane}/24 dev cni0; ip address add ${ip.pod}/32 dev eth0`);
  const asNode = await node.problems(takenAddress, { settings: { nodeIp: ip.pod } });
  t.match(asNode, [{ remedy: { commands: undefined } }], "the node's own address is never removed");
});
