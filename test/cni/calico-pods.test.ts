// The kernel and the traffic are real. The rules are a stand-in in the shape of Felix's, and test/networks replays the real ones.
import t from 'tap';
import { calicoPods } from '../../probes/cni/calico-pods.ts';
import { explainConnection } from '../../probes/path/explain.ts';
import { fails, judge, options, quiet, works } from '../path/cases.ts';
import { apiPod, PORT, stageLayout } from '../path/layout.ts';
import { openSpaces } from '../path/spaces.ts';

t.setTimeout(300_000);

function felix(tool, known, verdict = 'ACCEPT') {
  const rules = [
    ...['cali-FORWARD', 'cali-from-wl-dispatch'].map((chain) => `-N ${chain}`),
    '-A FORWARD -j cali-FORWARD',
    '-A cali-FORWARD -i cali+ -j cali-from-wl-dispatch',
    ...known.flatMap(({ veth }) => [
      `-N cali-fw-${veth}`,
      `-A cali-fw-${veth} -j ${verdict}`,
      `-A cali-from-wl-dispatch -i ${veth} -g cali-fw-${veth}`,
    ]),
    '-A cali-from-wl-dispatch -j DROP',
  ];
  return `${tool}-restore <<'END'\n*filter\n${rules.join('\n')}\nCOMMIT\nEND`;
}

await t.test('a pod that Felix does not know', options, async (t) => {
  const staged = { attachments: ['proxyArp', 'proxyArp'], linkPrefix: 'cali', listed: true };
  const layout = await stageLayout(await openSpaces(t), staged);
  const [node, [a, b, far]] = [layout.nodes[0], layout.pods];
  const found = (more) => judge(t, calicoPods, layout, more);
  async function causes() {
    const call = { from: { kind: 'pod', address: b.address }, to: { address: far.address, port: PORT } };
    return (await explainConnection([await layout.read(t, node)], { ...call, protocol: 'tcp' })).causes;
  }

  await node.space.sh(felix('iptables-nft', [a]));
  t.ok(await works(a, far.address));
  t.ok(await fails(b, far.address));
  const { problems } = await found();
  const summary = /^Calico drops all traffic of the pod default\/b1, for which it has written no rules/;
  t.match(problems, { length: 1, 0: { severity: 'critical', summary, remedy: { text: /^Felix/ } } });
  t.match(await causes(), { length: 1, 0: { check: calicoPods.id, subject: problems[0].subject } });

  for (const [what, more] of [
    ['a new pod', { createdAt: Date.now() + 595_000 }],
    ['a pod that is ending', { deleting: true }],
  ])
    t.match(await found({ host: { apiPods: [apiPod(a), apiPod(b, more)] } }), quiet, what);

  const sandboxes = [a, b].map((pod) => ({ ...apiPod(pod), id: pod.name, ready: true }));
  const runtime = {
    runtimeVersion: { name: 'containerd', version: '1' },
    sandboxes,
    sandboxNetwork: (_, id) => sandboxes.find((it) => it.id === id),
  };
  const listing = (...pods) =>
    found({
      files: { '/run/containerd/containerd.sock': '' },
      host: { ...runtime, apiPods: pods.map((it) => apiPod(it)) },
    });
  t.match(await listing(a), quiet, 'a pod that was deleted by force, and still has its sandbox');
  t.equal((await listing()).problems.length, 1, 'an API server that lists no pod at all excuses none');

  await node.space.sh(felix('iptables-legacy', [a, b]));
  t.ok(await fails(b, far.address));
  t.match((await found()).problems, { length: 1, 0: { summary: /^An old copy of Calico's rules in iptables-nft/ } });

  await node.space.sh('iptables-nft -F FORWARD');
  t.ok(await works(b, far.address));
  t.match(await found(), quiet, 'an old copy that nothing jumps to');

  await node.space.sh(felix('iptables-legacy', [a, b], 'DROP'));
  t.ok(await fails(b, far.address));
  t.match(await found(), quiet, 'pods that NetworkPolicy isolates');
  t.match(await causes(), { length: 1, 0: { kind: 'network-policy' } });
});
