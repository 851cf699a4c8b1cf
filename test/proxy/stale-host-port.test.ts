import t from 'tap';
import { staleHostPort } from '../../probes/proxy/stale-host-port.ts';
import { kubeletFiles, scratch, writeTree } from '../lab/host.ts';
import { dial, listen, stageNode } from '../lab/node.ts';
import { runningPod, standInApi } from './api.ts';
import { inspector, run } from './inspector.ts';
import { mapPorts, needsPortmap, nftMappings, sandboxIds } from './portmap.ts';

t.setTimeout(600_000);

const web = { hostPort: 80, containerPort: 8080, protocol: 'tcp' };
const dns = { hostPort: 53, containerPort: 53, protocol: 'udp' };

for (const family of ['ipv4', 'ipv6']) {
  t.test(`the real portmap plugin, ${family}`, { skip: needsPortmap(), timeout: 300_000 }, async (t) => {
    const lab = await stageNode(t, { family, proxy: 'none' });
    const node = inspector(lab.node, lab.root);
    const { ip } = lab;
    const dead = `${ip.gateway}9`;
    await mapPorts(lab, sandboxIds.gone, dead, [web, dns]);
    t.same(await node.problems(staleHostPort), [], 'a stale rule that hides nothing');

    await mapPorts(lab, sandboxIds.pod, ip.pod, [web, dns]);
    t.not(await dial(lab.peer, ip.node, 80, { wait: 500 }), 'ok');
    const problems = await node.problems(staleHostPort);
    t.match(problems, {
      length: 2,
      0: { severity: 'critical', summary: /takes hostPort 80\/tcp to .*19\]?:8080, which is gone$/ },
      1: { remedy: { commands: [/-D CNI-HOSTPORT-DNAT/, /^conntrack -D/] } },
    });
    const before = await lab.node.sh(`${lab.iptables} -t nat -S`);
    await run(lab.node, problems[0].remedy.commands);
    await run(lab.node, problems[0].remedy.undo);
    t.equal(await lab.node.sh(`${lab.iptables} -t nat -S`), before, 'undo puts it back');

    await run(
      lab.node,
      problems.flatMap(({ remedy }) => remedy.commands),
    );
    t.same(await node.problems(staleHostPort), []);
    t.equal(await dial(lab.peer, ip.node, 80), 'ok', 'the remedy works');
    t.equal(await dial(lab.peer, ip.node, 53, { protocol: 'udp' }), 'ok');
  });
}

t.test('look-alikes, and other sources', { skip: needsPortmap(), timeout: 300_000 }, async (t) => {
  const lab = await stageNode(t, { proxy: 'none' });
  const node = inspector(lab.node, lab.root);
  const [gone, pod, secondPod] = [
    [sandboxIds.gone, '10.244.1.19'],
    [sandboxIds.pod, lab.ip.pod],
    [sandboxIds.secondPod, lab.ip.secondPod],
  ];
  async function stage(...mappings) {
    await lab.node.sh('nft flush ruleset');
    for (const [owner, port] of mappings) await mapPorts(lab, ...owner, [port]);
  }
  const cases = [
    [
      'another protocol',
      [
        [gone, { ...web, protocol: 'udp' }],
        [pod, web],
      ],
      0,
    ],
    [
      'another host address',
      [
        [gone, { ...web, hostIP: '127.0.0.1' }],
        [pod, { ...web, hostIP: '10.77.0.11' }],
      ],
      0,
    ],
    [
      'two live pods in a rollout',
      [
        [secondPod, web],
        [pod, web],
      ],
      0,
    ],
    [
      'the live rule comes first',
      [
        [pod, web],
        [gone, web],
      ],
      0,
    ],
    [
      'the new pod got the same address',
      [
        [[gone[0], pod[1]], web],
        [pod, web],
      ],
      0,
    ],
    [
      'a stale rule for one address before a live one for all',
      [
        [gone, { ...web, hostIP: '10.77.0.11' }],
        [pod, web],
      ],
      1,
    ],
  ];
  for (const [name, mappings, count] of cases) {
    await stage(...mappings);
    t.equal((await node.problems(staleHostPort)).length, count, name);
  }

  await stage([gone, web], [['e'.repeat(64), '10.244.1.20'], web], [pod, web]);
  t.match(
    await node.problems(staleHostPort),
    { length: 1, 0: { remedy: { commands: { length: 2 } } } },
    'every stale rule before the live one',
  );
  const root = writeTree(scratch(t), kubeletFiles);
  const host = standInApi([runningPod('web', lab.ip.pod)]);
  t.match(await node.problems(staleHostPort, { root, host }), [{ severity: 'critical' }], 'by a stand-in API server');
  t.match(
    await node.problems(staleHostPort, { root }),
    [{ severity: 'warning', remedy: { commands: undefined } }],
    'with nothing to tell which pod is alive',
  );

  await stage([gone, web]);
  await listen(lab.node, 'tcp:80');
  t.match(await node.problems(staleHostPort), [{ impact: [/the process that listens on the node/] }]);

  await stage();
  await lab.node.exec(['nft', '-f', '-'], { input: nftMappings(gone, pod) });
  await run(lab.node, (await node.problems(staleHostPort))[0].remedy.commands);
  t.same(await node.problems(staleHostPort), []);
  t.equal(await dial(lab.peer, lab.ip.node, 80), 'ok', "rules in the shape of portmap's nftables backend");
});
