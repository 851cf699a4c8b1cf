import t from 'tap';
import { needsRoot } from '../lab/namespace.ts';
import { dial } from '../lab/node.ts';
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
});
