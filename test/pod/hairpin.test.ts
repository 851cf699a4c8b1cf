import t from 'tap';
import { hairpin } from '../../probes/pod/hairpin.ts';
import { fails, judge, options, quiet, works } from '../path/cases.ts';
import { stageLayout } from '../path/layout.ts';
import { openSpaces } from '../path/spaces.ts';

t.setTimeout(900_000);

await t.test('hairpin is reported for a pod that a Service leads back to itself', options, async (t) => {
  const layout = await stageLayout(await openSpaces(t));
  const [node, [pod, other]] = [layout.nodes[0], layout.pods];
  const off = 'ip link set vetha1 type bridge_slave hairpin off';
  t.match(await judge(t, hairpin, layout), quiet, 'hairpin is on');

  await node.space.sh(off);
  t.same(
    [await fails(pod, pod.service, 80), await works(other, pod.service, 80)],
    [true, true],
    'only its own calls fail',
  );
  const { problems } = await judge(t, hairpin, layout);
  t.match(problems, {
    length: 1,
    0: { subject: 'cni0', severity: 'warning', summary: /default\/a1 cannot reach itself/ },
  });
  await node.space.sh(problems[0].remedy.commands.join('\n'));
  t.ok(await works(pod, pod.service, 80), 'the command mends it');

  // Whether this makes up for hairpin depends on the kernel, so nothing is claimed either way.
  await node.space.sh(`${off}; ip link set cni0 promisc on`);
  t.match(await judge(t, hairpin, layout), quiet, 'a promiscuous bridge');
  await node.space.sh('ip link set cni0 promisc off; sysctl -qw net.bridge.bridge-nf-call-iptables=0');
  t.ok(await works(pod, pod.service, 80));
  t.match(await judge(t, hairpin, layout), quiet, 'a bridge that skips netfilter');
  await node.space.sh('sysctl -qw net.bridge.bridge-nf-call-iptables=1');
  await node.space.sh('iptables-nft -t nat -F KUBE-SERVICES');
  t.match(await judge(t, hairpin, layout), quiet, "a pod that is no Service's endpoint");
});
