import t from 'tap';
import { needsCluster, startCluster } from '../lab/cluster.ts';
import { eventually } from '../lab/namespace.ts';

t.setTimeout(900_000);

async function findings(node, credentials = true) {
  const report = await node.check(['--only', 'proxy'], { credentials });
  return report.findings;
}

t.test('kube-proxy and hostPorts on the real cluster', { skip: needsCluster(), timeout: 900_000 }, async (t) => {
  const cluster = await startCluster(t);
  const { node1, nodes, controlPlane } = cluster;

  await t.test('a hostPort', { timeout: 600_000 }, async (t) => {
    const container = {
      command: ['httpd', '-f', '-p', '8080', '-h', '/bin'],
      ports: [{ containerPort: 8080, hostPort: 8088 }],
    };
    const answers = async () => (await controlPlane.start(['curl', '-sm', '3', `${node1.ip}:8088`])).exitCode === 0;
    await cluster.runPod('web', node1, container);
    await eventually('the hostPort', answers);
    for (const node of nodes) t.same(await findings(node), [], `${node.name} is healthy`);

    await node1.sh('iptables -t nat -F CNI-HOSTPORT-DNAT');
    t.notOk(await answers());
    const lost = {
      check: 'proxy.missing-host-port',
      impact: ['hostPort 8088/tcp does not reach default/web'],
      remedy: { commands: [/^crictl stopp \w{64}$/] },
    };
    t.match(await findings(node1), [lost], 'by the API server');
    t.match(await findings(node1, false), [lost], "by the runtime's cached results");

    const [oldChain] = /CNI-DN-\w+/.exec(await node1.sh('iptables -t nat -S'));
    const oldRules = await node1.sh(`iptables -t nat -S ${oldChain} | sed s/${oldChain}/CNI-DN-OLD/`);
    await cluster.kubectl(['delete', 'pod', 'web']);
    await cluster.runPod('web', node1, container);
    await eventually('the hostPort of the new pod', answers);

    const entry = `-I CNI-HOSTPORT-DNAT -p tcp -m comment --comment "dnat name: \\"lab\\" id: \\"${'d'.repeat(64)}\\"" --dport 8088 -j CNI-DN-OLD`;
    await node1.exec(['iptables-restore', '--noflush'], { input: `*nat\n${oldRules}\n${entry}\nCOMMIT\n` });
    // The old pod outlives its deletion for a moment.
    await eventually('the hostPort to go dead', async () => !(await answers()));
    const stale = await eventually('a finding', async () =>
      ((found) => found.length > 0 && found)(await findings(node1)),
    );
    t.match(stale, { length: 1, 0: { check: 'proxy.stale-host-port', severity: 'critical' } });
    await node1.sh(stale[0].remedy.commands.join('\n'));
    t.ok(await answers(), 'the remedy works');
  });

  await t.test('rules that are frozen', { timeout: 600_000 }, async (t) => {
    await Promise.all(nodes.map((node) => node.kubeProxy.stop()));
    await cluster.kubectl(['scale', '--namespace=kube-system', 'deployment/coredns', '--replicas=1']);
    for (const node of nodes) {
      const [frozen] = await eventually(
        'the lag to pass',
        async () => ((found) => found.length > 0 && found)(await findings(node)),
        180,
      );
      t.match(
        frozen,
        { check: 'proxy.stale-endpoints', severity: 'warning', impact: [/^1 in 2 connections to 10.96.0.10:53/] },
        node.name,
      );
    }
    await Promise.all(nodes.map((node) => node.kubeProxy.start()));
    for (const node of nodes)
      await eventually(`${node.name} to recover`, async () => (await findings(node)).length === 0, 180);
  });
});
