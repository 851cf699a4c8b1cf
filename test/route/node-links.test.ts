import t from 'tap';
import { nodeLinks } from '../../probes/route/node-links.ts';
import { needsRoot } from '../lab/namespace.ts';
import { dial, stageNode } from '../lab/node.ts';
import { inspector, run } from '../proxy/inspector.ts';

t.setTimeout(300_000);

t.test('route.node-links', { skip: needsRoot('iptables-nft') }, async (t) => {
  const lab = await stageNode(t, { network: 'vxlan' });
  const { node, pod, controlPlane, ip } = lab;
  const problems = () => seen.problems(nodeLinks, { settings: { nodeName: 'node', nodeIp: ip.node } });
  const seen = inspector(node, lab.root);
  await node.sh(`ip link add spare0 type veth peer name spare1; ip link set spare0 up arp off
    ip address add ${ip.node}/32 dev spare0`);
  t.same(await problems(), [], "a spare link with no carrier and no ARP, which holds the node's address too");
  await node.sh('ip link delete spare0');

  await node.sh('ip link set flannel.1 master cni0');
  t.match(await problems(), { length: 1, 0: { severity: 'warning' } }, 'a tunnel on the bridge may still work');
  await node.sh('ip link set flannel.1 nomaster');

  const [toSelf, toKubelet, toGateway] = [
    [node, '127.0.0.1', 10250],
    [controlPlane, ip.node, 10250],
    [pod, ip.gateway, 10250],
  ];
  for (const [script, connection, summary] of [
    ['ip link set lo down', toSelf, 'lo is down'],
    ['ip address delete 127.0.0.1/8 dev lo', toSelf, 'lo has lost its address'],
    ['ip route replace 127.0.0.1 dev eth0 table local', toSelf, 'lo gets no packets for its address'],
    ['ip link set cni0 arp off', toGateway, 'cni0 has ARP turned off'],
    [
      `ip route delete local ${ip.gateway} table local`,
      toGateway,
      `cni0 gets no packets for its address ${ip.gateway}`,
    ],
    ['ip link set eth0 master cni0', toKubelet, "eth0 is a port of the pods' bridge"],
    ['ip link set eth0 down', toKubelet, 'eth0 is down'],
  ]) {
    await node.sh(script);
    t.not(await dial(...connection, { wait: 300 }), 'ok', script);
    const found = await problems();
    t.match(found, { length: 1, 0: { severity: 'critical', summary } });
    await run(node, found[0].remedy.commands);
    t.same(await problems(), []);
    await Promise.all([node, pod, controlPlane].map((space) => space.sh('ip neighbour flush all')));
    t.equal(await dial(...connection), 'ok', 'the remedy works');
  }
});
