import t from 'tap';
import { needsRoot } from '../lab/namespace.ts';
import { dial } from '../lab/node.ts';
import { inBackground } from '../witness/traffic.ts';
import { filter, lines, stageProbed } from './lab.ts';

t.setTimeout(300_000);

t.test('traffic.loopback', { skip: needsRoot('iptables', 'nft') }, async (t) => {
  const lab = await stageProbed(t, { probePod: false });
  const look = () => lab.look('traffic.loopback');
  t.match(await look(), { status: 'ok', checks: [{ status: 'pass' }] }, 'nothing listens on the health port');

  await filter(lab.node, 'inet', 'input', ['ip saddr 127.0.0.0/8 drop']);
  t.equal(await dial(lab.node, '127.0.0.1', 10250, { wait: 300 }), 'timeout');
  const { findings } = await look();
  t.match(findings, [{ severity: 'warning', subject: 'loopback' }]);
  t.match(lines(findings[0]), /staged_input.*127\.0\.0\.0\/8.*drop/);

  await filter(lab.node, 'inet', 'input', ['iif lo tcp dport 10248 reject with tcp reset']);
  t.teardown(await inBackground(lab.node, "net.createServer().listen(10248, '127.0.0.1')"));
  t.match((await look()).findings, [{ subject: 'loopback' }], 'a refusal where the kubelet listens');
  await filter(lab.node, 'inet', 'input', []);
  t.same((await look()).findings, []);
});
