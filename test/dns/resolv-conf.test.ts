import { readFileSync } from 'node:fs';
import t from 'tap';
import { resolvConf } from '../../probes/dns/resolv-conf.ts';
import { running, scratch, writeTree } from '../lab/host.ts';
import { namespace, needsRoot } from '../lab/namespace.ts';
import { runRemedy } from '../sysctl/remedies.ts';
import { configWith, judgeCases, judgeNode, KUBELET_CONFIG } from '../sysctl/verdict.ts';

const FILE = '/etc/resolv.conf';
const RESOLVED = '/run/systemd/resolve/resolv.conf';
const host = { processes: [running('kubelet', { config: KUBELET_CONFIG })] };

t.test('judges the file as the kubelet reads it', (t) =>
  judgeCases(t, resolvConf, [
    ['systemd-resolved is off', { files: configWith(`resolvConf: ${RESOLVED}`) }, 'critical'],
    ['a link that leads nowhere', { files: { [FILE]: { link: RESOLVED } }, host }, 'critical'],
    ['a line with no address', { files: { [FILE]: 'nameserver \r\n' } }, 'critical'],
    ['an absolute link', { files: { [FILE]: { link: RESOLVED }, [RESOLVED]: 'nameserver 10.0.0.2' }, host }, 'pass'],
    ['an empty file', { files: { [FILE]: '' }, host }, 'pass'],
    ['comments', { files: { [FILE]: '#nameserver\n; nameserver\n' }, host }, 'pass'],
    ['no file asked for', { files: configWith('resolvConf: ""'), host }, 'skipped'],
    ["a copy of some of a node's files", {}, 'skipped'],
  ]),
);

t.test('offers a file that is there', async (t) => {
  const files = { ...configWith(`resolvConf: ${RESOLVED}`), [FILE]: 'nameserver 10.0.0.2\n' };
  t.match(
    (await judgeNode(t, resolvConf, { files })).problems[0].remedy.text,
    `Set resolvConf: "${FILE}" in ${KUBELET_CONFIG}`,
  );
});

t.test('the remedy deletes only the bare line', { skip: needsRoot() }, async (t) => {
  const files = { [FILE]: 'nameserver\nnameserver 10.0.0.2\n' };
  const root = writeTree(scratch(t), files);
  await runRemedy(await namespace(t), root, (await judgeNode(t, resolvConf, { files })).problems[0].remedy.commands);
  t.equal(readFileSync(root + FILE, 'utf8'), 'nameserver 10.0.0.2\n');
});
