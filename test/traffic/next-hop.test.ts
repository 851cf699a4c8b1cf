import t from 'tap';
import { needsRoot } from '../lab/namespace.ts';
import { dial } from '../lab/node.ts';
import { stageProbed } from './lab.ts';

t.setTimeout(300_000);

t.test('traffic.next-hop', { skip: needsRoot('iptables', 'nft') }, async (t) => {
  const lab = await stageProbed(t, { probePod: false });
  const { node, controlPlane, ip } = lab;
  const findings = async () => (await lab.look('traffic.next-hop')).findings;
  const callApi = () => dial(node, ip.controlPlane, 6443, { wait: 500 });
  const fix = (mac) => node.sh(`ip neighbour replace ${ip.controlPlane} dev eth0 lladdr ${mac} nud permanent`);
  t.equal(await callApi(), 'ok');
  await fix((await node.sh(`ip neighbour show ${ip.controlPlane} dev eth0`)).split(' ')[2]);
  t.same(await findings(), [], 'a permanent entry that is right');

  await fix('02:00:00:00:00:99');
  t.equal(await callApi(), 'timeout');
  t.match(await findings(), [{ severity: 'warning', subject: `neighbour ${ip.controlPlane}`, summary: 'permanent' }]);
  await node.sh(`ip neighbour del ${ip.controlPlane} dev eth0`);
  t.equal(await callApi(), 'ok');

  await node.sh('ip link set eth0 arp off');
  t.equal(await callApi(), 'timeout');
  const [{ summary, remedy }] = await findings();
  t.match(summary, 'eth0, which has ARP turned off');
  await node.sh(remedy.commands.join('\n'));
  t.equal(await callApi(), 'ok');

  await node.sh(`ip route add ${ip.controlPlane} via 10.77.0.99`);
  t.not(await callApi(), 'ok');
  t.match(await findings(), [
    { summary: 'The gateway 10.77.0.99 does not answer', evidence: [{ text: /via 10.77.0.99/ }] },
  ]);
  await node.sh(`ip route del ${ip.controlPlane}`);

  t.not(await dial(node, '10.77.0.98', 80, { wait: 500 }), 'ok');
  t.same(await findings(), [], 'a silent machine that is no gateway');
  const outside = '203.0.113.9';
  await controlPlane.sh(`ip address add ${outside} dev lo`);
  const callOutside = () => dial(node, outside, 6443, { wait: 500 });
  await node.sh('ip route replace default via 10.77.0.97');
  t.not(await callOutside(), 'ok');
  t.match(await findings(), { length: 1, 0: { summary: 'The gateway 10.77.0.97 does not answer' } });
  await node.sh(`ip route replace default via ${ip.controlPlane}`);
  t.equal(await callOutside(), 'ok');
  t.same(await findings(), []);

  await controlPlane.sh('iptables -I INPUT -p tcp --dport 6443 -j DROP');
  t.same(await findings(), [], 'an API server that is silent');
});
