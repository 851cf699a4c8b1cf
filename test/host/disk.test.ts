import { mkdirSync, symlinkSync, truncateSync, writeFileSync } from 'node:fs';
import { execa } from 'execa';
import t from 'tap';
import { Disk } from '../../probes/host/io/disk.ts';
import { scratch, writeTree } from '../lab/host.ts';

const root = writeTree(scratch(t), {
  '/etc/passwd': 'inside',
  '/run/deep/er/file': 'deep',
  '/run/deep/sibling': 'sibling',
  '/absolute': { link: '/etc/passwd' },
  '/etc/climbing': { link: '../../../../../etc/passwd' },
  '/var/run': { link: '/run/' },
  '/shortcut': { link: 'run/deep/er' },
  '/loop': { link: '/loop' },
  '/dangling': { link: '/nowhere' },
  '/huge': '0123456789',
});
truncateSync(`${root}/huge`, 2 ** 33);
await execa`mkfifo ${root}/fifo`;
const disk = new Disk(root);

t.test('paths and symlinks resolve under the root, as the kernel would there', async (t) => {
  for (const [path, text] of Object.entries({
    '/absolute': 'inside',
    '/etc/climbing': 'inside',
    '/../../etc/passwd': 'inside',
    '//etc/./passwd': 'inside',
    'etc/passwd': 'inside',
    '/var/run/deep/er/file': 'deep',
    '/shortcut/../sibling': 'sibling',
    '/dangling': undefined,
    '/etc/passwd/below': undefined,
    '/bin/sh': undefined,
  })) {
    t.equal(await disk.text(path), text, path);
  }
  t.equal((await disk.locate('/var/run/deep')).path, '/run/deep');
});

t.test('what cannot be read is an error that names the path', async (t) => {
  await t.rejects(disk.text('/loop'), { message: 'cannot read /loop: too many levels of symbolic links' });
  await t.rejects(disk.text('/fifo'), { message: 'cannot read /fifo: it is not a regular file' });
  await t.rejects(disk.text('/etc'), { message: 'cannot read /etc: it is not a regular file' });
  await t.rejects(disk.text('/huge'), { message: 'cannot read /huge: it is larger than 4096 KiB' });
});

t.test('either end of any file can be read', async (t) => {
  t.equal(String(await disk.head('/huge', 4)), '0123');
  t.equal(String(await disk.tail('/etc/passwd', 4)), 'side');
  t.equal(String(await disk.tail('/etc/passwd', 400)), 'inside');
});

t.test('a name that is not UTF-8 still opens its file, also after a trip through JSON', async (t) => {
  const names = ['caf\xe9', 'caf\xe8', 'caf\xc3\xa9', '\xef\xbf\xbd', '\xf0\x9f\x92\x80'];
  const raw = (path) => Buffer.from(path, 'latin1');
  mkdirSync(`${root}/odd`);
  for (const name of names) writeFileSync(raw(`${root}/odd/${name}`), name);
  symlinkSync(raw('odd/caf\xe9'), `${root}/to-odd`);
  const listed = JSON.parse(JSON.stringify((await disk.list('/odd')).map(({ name }) => name)));
  t.same((await Promise.all(listed.map((name) => disk.text(`/odd/${name}`)))).sort(), names.toSorted());
  t.ok(listed.includes('café'));
  t.equal(await disk.text('/to-odd'), 'caf\xe9');
});

t.test('the limit on symlinks counts those of the whole path', async (t) => {
  const disk = new Disk(t.testdir({ file: 'text', again: t.fixture('symlink', '.') }));
  t.equal(await disk.text(`${'/again'.repeat(40)}/file`), 'text');
  await t.rejects(disk.text(`${'/again'.repeat(41)}/file`), /too many levels of symbolic links/);
});
