import t from 'tap';
import { tracedFlows } from '../../probes/flows/traced.ts';
import { masquerade } from '../../probes/pod/masquerade.ts';
import { fails, judge, options, quiet, works } from '../path/cases.ts';
import { stageLayout } from '../path/layout.ts';
import { openSpaces } from '../path/spaces.ts';

t.setTimeout(900_000);

const config = (ipMasq) => {
  const ipam = { type: 'host-local', subnet: '10.244.1.0/24', routes: [{ dst: '10.244.0.0/16' }] };
  const plugins = [{ type: 'bridge', isGateway: true, ipMasq, ipam }];
  return { files: { '/etc/cni/net.d/10-lab.conflist': JSON.stringify({ cniVersion: '1.0.0', name: 'lab', plugins }) } };
};

await t.test('egress that is meant to be masqueraded, and is not, is reported', options, async (t) => {
  const layout = await stageLayout(await openSpaces(t));
  const {
    nodes: [node],
    pods: [pod, , far],
    plan,
  } = layout;
  const nat = (words) => node.space.sh(`iptables-nft -t nat ${words}`);
  const result = (ipMasq = true) => judge(t, masquerade, layout, config(ipMasq));
  t.match(await result(), quiet, 'it is masqueraded');

  await nat('-I POSTROUTING -d 10.0.0.0/8 -j RETURN');
  t.match(await result(), quiet, 'a range is left out on purpose');
  await nat('-R POSTROUTING 1 -o eth0 -j ACCEPT');
  t.ok(await fails(pod, plan.outside));
  t.match(
    (await result()).problems,
    [{ remedy: { text: /POSTROUTING rule 1 keeps/, commands: undefined } }],
    'a rule ahead of it',
  );
  await nat('-D POSTROUTING 1');

  await nat(`-D ${layout.masquerade}`);
  t.ok(await fails(pod, plan.outside));
  t.match(await result(false), { skipped: /nothing says/ }, 'the site may route the pods');
  const restarted = { name: 'kube-flannel-ds-abcde', hostNetwork: true, ofDaemonSet: true, ips: [], containers: [] };
  const host = { apiPods: [{ ...restarted, createdAt: Date.now() + 590_000 }] };
  t.match(
    await judge(t, masquerade, layout, { ...config(true), host }),
    { skipped: /only just started/ },
    'an upgrade',
  );
  const { problems } = await result();
  t.match(problems, { length: 1, 0: { subject: 'IPv4 egress', severity: 'warning' } });
  const { results } = await (await layout.read(t, node, config(true))).facts.get(tracedFlows);
  t.equal(results.find(({ flow }) => flow.kind === 'egress').status, 'fails', 'the egress flow fails too');

  await node.space.sh('iptables-nft -I FORWARD -o eth0 -j REJECT');
  t.match(await result(), quiet, 'egress is closed');
  await node.space.sh(`iptables-nft -D FORWARD 1\n${problems[0].remedy.commands.join('\n')}`);
  t.same([await works(pod, plan.outside), await works(pod, far.address)], [true, true], 'the command mends it');
  t.match(await result(), quiet);
});
