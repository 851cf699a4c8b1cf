import t from 'tap';
import { eventually, needsRoot } from '../lab/namespace.ts';
import { dial, stageNode } from '../lab/node.ts';
import { keepSending } from './traffic.ts';

t.setTimeout(300_000);

await t.test(
  'a UDP client that is pinned to a pod that is gone',
  { skip: needsRoot('iptables', 'conntrack') },
  async (t) => {
    const { node, pod, secondPod, ip, check } = await stageNode(t);
    const findings = async () => (await check('--only', 'witness.pinned-flow')).findings;
    const entries = () => node.sh(`conntrack -L -p udp --orig-src ${ip.pod} --orig-dst ${ip.dnsService} 2>/dev/null`);
    const gone = '10.244.2.99';
    // What kube-proxy's rules said before the endpoint changed.
    const oldRule = `PREROUTING -s ${ip.pod} -d ${ip.dnsService} -p udp -j DNAT --to-destination ${gone}`;
    async function pin() {
      await node.sh(`iptables -t nat -I ${oldRule}`);
      const stop = await keepSending(pod, ip.dnsService, 53);
      await eventually('an entry', async () => (await entries()).includes(`[UNREPLIED] src=${gone}`));
      await node.sh(`iptables -t nat -D ${oldRule}`);
      return stop;
    }

    // The server takes it and never answers.
    await node.sh(`iptables -I FORWARD -d ${ip.secondPod} -p udp -j DROP`);
    t.teardown(await keepSending(secondPod, ip.dnsService, 53));
    const stop = await pin();
    t.equal(await dial(pod, ip.dnsService, 53, { protocol: 'udp' }), 'ok', 'a new socket works');
    const [finding, ...others] = await findings();
    t.same(others, [], 'one-way UDP to a present endpoint is no finding');
    t.match(finding, { severity: 'warning', summary: /kube-system\/kube-dns to 10.244.2.99/, impact: [ip.pod] });

    await node.sh(finding.remedy.commands.join('\n'));
    await eventually('the same socket to get answers', async () => /ASSURED/.test(await entries()));
    t.same(await findings(), [], 'the remedy mends it');
    await stop();

    await (
      await pin()
    )();
    t.match(await entries(), gone);
    t.same(await findings(), [], 'an entry that is ageing out');
  },
);
