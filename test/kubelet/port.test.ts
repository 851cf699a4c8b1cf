import { readFileSync } from 'node:fs';
import t from 'tap';
import { parse } from 'yaml';
import { tracedFlows } from '../../probes/flows/traced.ts';
import { peerProbes } from '../../probes/kubelet/facts/peer-probes.ts';
import { port } from '../../probes/kubelet/port.ts';
import { running } from '../lab/host.ts';
import { needsRoot } from '../lab/namespace.ts';
import { dial, listen, stageNode } from '../lab/node.ts';
import { runRemedy } from '../sysctl/remedies.ts';
import { configWith, judgeCases, judgeNode, KUBELET_CONFIG } from '../sysctl/verdict.ts';
import { inDays, serveKubelet } from './certificates.ts';

function bound(address, { nodeIp = '10.0.0.5', at = 10250, answer = { status: 401 }, files, ...host } = {}) {
  const listeners = address ? [{ protocol: 'tcp', address, port: at }] : [];
  return { files, settings: { nodeIp }, host: { ...inDays(0), listeners, askKubelet: answer, ...host } };
}

const hanging =
  (hangs) =>
  (_address, _port, attempt = 0) => ({
    connectSeconds: 0.1,
    ...(hangs(attempt) ? { failure: 'timeout' } : { status: 404 }),
  });

t.test('an agent that has just started tells at once, and a running one waits to see it last', async (t) => {
  const node = { ...bound('*', { answer: hanging(() => true) }), memory: new Map() };
  t.match((await judgeNode(t, port, node)).problems, [{ probed: false }]);
  t.match((await judgeNode(t, port, node)).problems, [{ probed: true }]);
});

t.test('speaks of security groups only when a call to another kubelet times out', async (t) => {
  const reason = async (failure) => {
    const given = [
      [tracedFlows, { results: [{ flow: { kind: 'kubelet' }, status: 'passes' }] }],
      [peerProbes, [{ name: 'n2', failure, confirmed: { current: true } }]],
    ];
    return (await judgeNode(t, port, { ...bound('*'), given })).passed;
  };
  t.match(await reason(undefined), /nothing on this node blocks it$/);
  t.match(await reason('ECONNREFUSED'), /nothing on this node blocks it$/);
  t.match(await reason('timeout'), /n2 time out, so look at security groups/);
});

t.test('judges the listener and its answer', (t) =>
  judgeCases(t, port, [
    ['nothing listens', bound(undefined), 'critical'],
    ['nothing listens just after boot', bound(undefined, { clock: { now: 20_000, bootedAt: 0 } }), 'info'],
    [
      'it opened just after the sockets were listed',
      bound(undefined, { answer: { connectSeconds: 0.1 } }),
      'error: port 10250 takes connections, but no listener was seen',
    ],
    ['loopback', bound('127.0.0.1'), 'critical'],
    ['loopback, with the address unknown', bound('::1', { nodeIp: '' }), 'critical'],
    ['another interface', bound('192.168.0.5'), 'critical'],
    ['the other family', bound('0.0.0.0', { nodeIp: 'fd00::5' }), 'critical'],
    ['it hangs', bound('*', { answer: { connectSeconds: 0.1, failure: 'timeout' } }), 'warning'],
    ['it hangs every other time', bound('*', { answer: hanging((attempt) => attempt % 2 === 1) }), 'warning'],
    ['it hung once', bound('*', { answer: hanging((attempt) => attempt === 0) }), 'pass'],
    ['every address', bound('*'), 'pass'],
    ["the node's address", bound('10.0.0.5'), 'pass'],
    ['a custom port', bound('*', { at: 12250, files: configWith('port: 12250') }), 'pass'],
    ['loopback at the end of a tunnel', bound('127.0.0.1', { processes: [running('k3s-agent')] }), 'pass'],
    ['no certificate yet', bound('*', { answer: { connectSeconds: 0.1, failure: 'tls: internal error' } }), 'pass'],
  ]),
);

const skip = needsRoot('iptables', 'openssl');

async function look(lab) {
  const { findings, checks } = await lab.check('--only', 'kubelet.port', '--only', 'firewall.blocked-flow');
  return { findings, reason: checks.find(({ id }) => id === 'kubelet.port').reason };
}

t.test('tells nothing listening, a wrong address, a firewall and a block elsewhere apart', { skip }, async (t) => {
  const lab = await stageNode(t, { kubelet: false, files: configWith('address: 127.0.0.1\nmaxPods: 50') });
  const call = () => dial(lab.controlPlane, lab.ip.node, 10250, { wait: 500 });

  t.equal(await call(), 'ECONNREFUSED');
  t.match((await look(lab)).findings, [{ check: 'kubelet.port', summary: /^Nothing listens on port 10250/ }]);

  await serveKubelet(t, lab.node, '127.0.0.1');
  t.equal(await call(), 'ECONNREFUSED');
  const { findings } = await look(lab);
  t.match(findings, [{ check: 'kubelet.port', severity: 'critical', summary: /only on 127.0.0.1:10250/ }]);
  t.same(await runRemedy(lab.node, lab.root, findings[0].remedy.commands), ['systemctl restart kubelet']);
  t.has(parse(readFileSync(lab.root + KUBELET_CONFIG, 'utf8')), { address: '0.0.0.0', maxPods: 50 });

  await serveKubelet(t, lab.node, lab.ip.node);
  await lab.node.sh('iptables -A INPUT -p tcp --dport 10250 -j DROP');
  t.equal(await call(), 'timeout');
  const blocked = await look(lab);
  t.same(
    blocked.findings.map(({ check }) => check),
    ['firewall.blocked-flow'],
  );
  t.match(blocked.reason, /this node stops the control plane's packets/);

  await lab.node.sh(blocked.findings[0].remedy.commands.join('\n'));
  t.equal(await lab.controlPlane.sh(`curl -sk -o /dev/null -w '%{http_code}' https://${lab.ip.node}:10250/`), '404');
  const mended = await look(lab);
  t.same(mended.findings, [], "the rule still drops the node's own probe, which is no fault");
  t.match(mended.reason, /filter\/INPUT rule \d+ stops the node's own calls/);

  await lab.node.sh('iptables -D INPUT -p tcp --dport 10250 -j DROP');
  await lab.controlPlane.sh('iptables -A OUTPUT -p tcp --dport 10250 -j DROP');
  t.equal(await call(), 'timeout');
  const elsewhere = await look(lab);
  t.same(elsewhere.findings, []);
  t.match(elsewhere.reason, /nothing on this node blocks it/);
});

t.test('another program holds the port', { skip }, async (t) => {
  const lab = await stageNode(t, { kubelet: false });
  await listen(lab.node, 'tcp:10250');
  t.match((await look(lab)).findings, [{ severity: 'warning', summary: /does not answer HTTPS/ }]);
});
