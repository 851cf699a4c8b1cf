import { writeFileSync } from 'node:fs';
import t from 'tap';
import { needsRoot, nodenet } from '../lab/namespace.ts';
import { stageNode } from '../lab/node.ts';

const options = { skip: needsRoot('iptables'), timeout: 120_000 };
t.setTimeout(options.timeout);

t.test('a leftover CNI config whose name is not UTF-8 is seen, live and in a snapshot', options, async (t) => {
  const { node, root } = await stageNode(t);
  const config = { name: 'old', cniVersion: '0.3.1', plugins: [{ type: 'weave-net' }] };
  writeFileSync(Buffer.from(`${root}/etc/cni/net.d/00-caf\xe9.conflist`, 'latin1'), JSON.stringify(config));
  const live = await node.check('--host-root', root, '--only', 'cni');
  t.match(live, { status: 'critical', findings: [{ summary: /weave/i }] });
  await node.nodenet(['snapshot', `${root}/snapshot`, '--host-root', root]);
  const { stdout } = await nodenet(['check', '-o', 'json', '--only', 'cni', '--from', `${root}/snapshot`]);
  t.equal(JSON.parse(stdout).findings[0].id, live.findings[0].id);
});
