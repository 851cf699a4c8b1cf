import t from 'tap';
import { strictArp } from '../../probes/proxy/strict-arp.ts';
import { running } from '../lab/host.ts';
import { needsRoot } from '../lab/namespace.ts';
import { dial, stageNode } from '../lab/node.ts';
import { inspector, run } from './inspector.ts';

// ARP needs no IPVS. An empty bridge stands in for kube-proxy's link, and a name in the list of processes for MetalLB.
t.test("the node answers for a load balancer's address", { skip: needsRoot(), timeout: 120_000 }, async (t) => {
  const { node, controlPlane, root } = await stageNode(t, { proxy: 'none' });
  const { problems } = inspector(node, root);
  const metalLb = { host: { processes: [running('speaker')] } };
  const address = '10.77.0.200';
  async function answers() {
    await controlPlane.sh(`ip neighbour flush ${address}`);
    await dial(controlPlane, address, 9, { wait: 500 });
    return (await controlPlane.sh(`ip neighbour show ${address}`)).includes('lladdr');
  }

  await node.sh('ip link add kube-ipvs0 type bridge; ip address add 192.0.2.200 dev kube-ipvs0');
  t.same(await problems(strictArp, metalLb), [], "an address outside the node's networks");

  await node.sh(`ip address add ${address} dev kube-ipvs0`);
  t.ok(await answers());
  t.same(await problems(strictArp), [], 'that is no fault while nothing here announces it');
  const found = await problems(strictArp, metalLb);
  t.match(found, { length: 1, 0: { severity: 'warning', summary: /10.77.0.200 whichever node MetalLB/ } });

  await run(node, found[0].remedy.commands);
  t.notOk(await answers());
  t.same(await problems(strictArp, metalLb), []);
});
