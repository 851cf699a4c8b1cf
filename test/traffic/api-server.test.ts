import t from 'tap';
import { writeTree } from '../lab/host.ts';
import { needsRoot } from '../lab/namespace.ts';
import { dial } from '../lab/node.ts';
import { denyByPolicy, filter, lines, stageProbed, standings } from './lab.ts';

const skip = needsRoot('iptables', 'nft');
const ONLY = 'traffic.api-server';
t.setTimeout(300_000);
t.jobs = 3;

const call = (lab, wait = 500) => dial(lab.secondPod, lab.ip.apiService, 443, { wait });

t.test('tells the pods, the Service and the server apart', { skip }, async (t) => {
  const lab = await stageProbed(t);
  t.match(await lab.look(ONLY), { status: 'ok', reason: 'the Service answers the probe pod and the node' });

  await filter(lab.controlPlane, 'inet', 'input', [`ip saddr ${lab.ip.podSubnet} drop`]);
  t.equal(await call(lab), 'timeout');
  const ofPods = await lab.look(ONLY);
  t.match(ofPods.findings, [
    { severity: 'warning', summary: /pods cannot reach the API server, though the node itself can/ },
  ]);
  t.match(lines(ofPods.findings[0]), /ruled out/);
  t.ok(standings(ofPods).includes('pod-api fails'));

  await filter(lab.controlPlane, 'inet', 'input', ['tcp dport 6443 reject with tcp reset']);
  t.match(await lab.look(ONLY), { status: 'unknown', findings: { length: 0 }, reason: /none of its addresses/ });
  await filter(lab.controlPlane, 'inet', 'input', []);

  await lab.node.sh('iptables -t nat -F PREROUTING; iptables -t nat -F OUTPUT');
  t.not(await call(lab), 'ok');
  const { findings } = await lab.look(`${ONLY},proxy`);
  t.match(
    findings.find(({ check }) => check === ONLY),
    { summary: /though the API server is up/, causedBy: findings[0].id },
  );
});

t.test('a probe that policy stops proves nothing, and says so', { skip }, async (t) => {
  const lab = await stageProbed(t);
  await denyByPolicy(lab.node, `-s ${lab.ip.pod}`);
  const report = await lab.look(ONLY);
  t.match(report, { status: 'ok', reason: /probe pod proves nothing, because NetworkPolicy stops it/ });
  t.ok(standings(report).includes('pod-api traced'));
});

t.test('a probe that passes overrules the trace, and a rejection does not', { skip }, async (t) => {
  const lab = await stageProbed(t);
  const rule = 'FORWARD -m conntrack --ctstate NEW -m mark ! --mark 0x1000000/0x1000000';
  await lab.node.sh(`iptables -I ${rule} -j REJECT`);
  t.equal(await call(lab), 'ECONNREFUSED');
  t.match((await lab.look('firewall')).findings, [{ severity: 'critical' }]);

  // A bridge table that nft leaves out of its list stands in for eBPF, which sets marks where the model cannot look.
  await lab.node.sh(`iptables -R FORWARD 1 ${rule.slice(8)} -j DROP`);
  await filter(lab.node, 'bridge', 'prerouting', ['meta mark set 0x1000000']);
  const hiding = `#!/bin/bash\nset -o pipefail\n${lab.root}/real-nft "$@" | sed '/^table bridge/d'\n`;
  writeTree(lab.root, { '/nft': { content: hiding, mode: 0o755 } });
  await lab.node.sh(`cp /usr/sbin/nft ${lab.root}/real-nft; mount --bind ${lab.root}/nft /usr/sbin/nft`);
  t.equal(await call(lab, 10_000), 'ok');
  const report = await lab.look(`${ONLY},firewall`);
  t.same(report.findings, []);
  t.ok(standings(report).includes('pod-api proven'));
  t.ok(standings(report).includes('from-remote-pod unknown'), 'what no probe has shown is not called working');
});
