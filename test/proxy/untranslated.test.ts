import t from 'tap';
import { untranslated } from '../../probes/proxy/untranslated.ts';
import { kubeletFiles, running, scratch, writeTree } from '../lab/host.ts';
import { needsRoot } from '../lab/namespace.ts';
import { dial, stageNode } from '../lab/node.ts';
import { inspector, run } from './inspector.ts';
import { needsKubeProxy, startKubeProxy } from './kube-proxy.ts';

t.setTimeout(600_000);
const host = { apiServiceAddress: { address: '10.96.0.1', port: 443 } };

t.test("the real kube-proxy's iptables rules", { skip: needsKubeProxy(), timeout: 300_000 }, async (t) => {
  const lab = await stageNode(t, { proxy: 'none' });
  const node = inspector(lab.node, lab.root);
  await startKubeProxy(t, lab, { mode: 'iptables' });
  const problems = () => node.problems(untranslated, { host });
  const reaches = async (wait) => (await dial(lab.pod, '10.96.0.1', 443, { wait })) === 'ok';
  t.same(await problems(), []);

  await lab.node.sh('iptables -t nat -F PREROUTING');
  t.notOk(await reaches(500));
  const [unhooked, ...others] = await problems();
  t.match(unhooked, {
    severity: 'critical',
    summary: /^The jump to .* nat\/PREROUTING, which stops pods from reaching the API server and the cluster DNS$/,
  });
  t.same(others, []);
  await run(lab.node, unhooked.remedy.commands);
  t.same(await problems(), []);
  t.ok(await reaches(), 'the remedy works');

  for (const [table, rule] of [
    ['raw', 'NOTRACK'],
    ['nat', 'ACCEPT'],
  ]) {
    await lab.node.sh(`iptables -t ${table} -I PREROUTING -d 10.96.0.0/16 -j ${rule}`);
    t.notOk(await reaches(500));
    t.match(
      await problems(),
      [{ summary: /^A rule takes packets past/, evidence: [{ text: `-d 10.96.0.0/16 -j ${rule}` }] }],
      rule,
    );
    await lab.node.sh(`iptables -t ${table} -D PREROUTING 1`);
  }

  const root = writeTree(scratch(t), { '/var/lib/kubelet/config.yaml': 'clusterDNS: [10.77.0.53]' });
  t.same(await node.problems(untranslated, { host, root }), [], 'a cluster DNS that is no Service');

  await lab.node.sh('iptables -t nat -F; iptables -t nat -X; iptables -P FORWARD DROP');
  const gone = {
    subject: 'Service rules',
    severity: 'critical',
    remedy: { commands: ['systemctl restart kube-proxy'] },
  };
  t.match(await problems(), {
    length: 1,
    0: {
      ...gone,
      summary: "kube-proxy's Service rules are gone from this node, which stops pods from reaching the API server",
    },
  });
  t.match(await node.problems(untranslated, {}), [gone], "with only the kubelet's DNS address known");
});

t.test("the real kube-proxy's nftables rules", { skip: needsKubeProxy(), timeout: 300_000 }, async (t) => {
  const lab = await stageNode(t, { proxy: 'none' });
  const node = inspector(lab.node, lab.root);
  await startKubeProxy(t, lab, { mode: 'nftables' });
  t.same(await node.problems(untranslated, { host }), []);

  const root = writeTree(scratch(t), { '/var/lib/kubelet/config.yaml': 'clusterDNS: [10.96.0.53]' });
  t.match(await node.problems(untranslated, { host, root }), [
    { subject: '10.96.0.53', evidence: [{ text: /unallocated/ }], explainedBy: [{ check: 'dns.cluster-address' }] },
  ]);

  await lab.node.sh("nft 'add table ip kube-proxy { flags dormant; }'");
  t.not(await dial(lab.pod, lab.ip.apiService, 443, { wait: 300 }), 'ok');
  const [asleep] = await node.problems(untranslated, { host });
  t.match(asleep, { severity: 'critical', summary: /table is dormant/ });
  await lab.node.sh(asleep.remedy.commands.join('\n'));
  t.equal(await dial(lab.pod, lab.ip.apiService, 443), 'ok');

  await lab.node.sh('nft flush chain ip kube-proxy services');
  t.match(await node.problems(untranslated, { host }), [{ severity: 'critical', summary: /are incomplete/ }]);
  await lab.node.sh('nft flush ruleset');
  t.match(await node.problems(untranslated, { host }), [{ severity: 'critical', summary: /are gone/ }]);
});

t.test('with no trace of kube-proxy', { skip: needsRoot('iptables-nft', 'nft'), timeout: 300_000 }, async (t) => {
  const lab = await stageNode(t, { proxy: 'none' });
  const node = inspector(lab.node, lab.root);
  const withCni = (type) =>
    writeTree(scratch(t), {
      ...kubeletFiles,
      '/etc/cni/net.d/10-net.conflist': JSON.stringify({ cniVersion: '1.0.0', name: 'net', plugins: [{ type }] }),
    });
  const now = Date.now();
  const cases = [
    ['a network that needs it', { host }, ['critical']],
    ['an unknown network', { host, root: withCni('acme') }, ['info']],
    ['Cilium', { host, root: withCni('cilium-cni') }, []],
    ['a node that has just booted', { host: { ...host, clock: { now, bootedAt: now - 20_000 } } }, []],
    ["a copy of a node's files", {}, []],
    [
      'a kubelet that may stand alone',
      { host: { processes: [running('kubelet', { config: '/var/lib/kubelet/config.yaml' })] } },
      ['info'],
    ],
  ];
  for (const [name, options, severities] of cases) {
    t.same(
      (await node.problems(untranslated, options)).map(({ severity }) => severity),
      severities,
      name,
    );
  }
});
