// The reader of sysctl.d against the real systemd-sysctl and `sysctl --system`, each in a network namespace.
import { existsSync } from 'node:fs';
import t from 'tap';
import { aliasesOf } from '../../probes/node/sysctl/change.ts';
import { bootSysctls, numberIn } from '../../probes/node/sysctl/boot.ts';
import { scratch, stagedFacts, writeTree } from '../lab/host.ts';
import { namespace, needsRoot } from '../lab/namespace.ts';

const SYSTEMD = '/usr/lib/systemd/systemd-sysctl';
const FORWARD = 'net/ipv4/ip_forward';
const FILTER = 'net/ipv4/conf/eth0.7/rp_filter';
const on = 'net.ipv4.ip_forward = 1\n';
const off = 'net.ipv4.ip_forward = 0\n';
const etc = (name) => `/etc/sysctl.d/${name}.conf`;

// Each case: its files, and the winning line with its value. `systemd` is given where the two readers differ.
const cases = {
  'a later file overrides': { files: { [etc('60-cis')]: off, [etc('k8s')]: on }, wins: `${etc('k8s')}:1 1` },
  'names sort across folders': {
    files: { [etc('10-k8s')]: on, '/run/sysctl.d/20-cis.conf': off },
    wins: '/run/sysctl.d/20-cis.conf:1 0',
  },
  '/etc masks a file of the same name': { files: { [etc('50-a')]: '# no\n', '/usr/lib/sysctl.d/50-a.conf': on } },
  'a link to /dev/null masks it too': {
    files: { [etc('50-a')]: { link: '/dev/null' }, '/usr/lib/sysctl.d/50-a.conf': on },
  },
  'comments and other suffixes': { files: { [etc('a')]: `# ${on}  ; ${on}`, '/etc/sysctl.d/b.conf.bak': on } },
  'CRLF and odd spacing': { files: { [etc('a')]: '\r\n\t net.ipv4.ip_forward\t=1 \r\n' }, wins: `${etc('a')}:2 1` },
  'CR alone': { files: { [etc('a')]: '# pods\rnet.ipv4.ip_forward = 1\r' }, systemd: `${etc('a')}:2 1` },
  'a slash key and a dash': { files: { [etc('a')]: '-net/ipv4/ip_forward=1' }, wins: `${etc('a')}:1 1` },
  'a comment after the value': { files: { [etc('a')]: 'net.ipv4.ip_forward = 1 # pods\n' }, wins: `${etc('a')}:1 1` },
  'a byte order mark': { files: { [etc('a')]: `\uFEFF${on}` }, ignored: /byte order mark/ },
  'a quoted value': { files: { [etc('a')]: 'net.ipv4.ip_forward = "1"\n' }, ignored: /refuses/ },
  'a bad value after a good one': {
    files: { [etc('a')]: `${on}net.ipv4.ip_forward = yes\n` },
    wins: `${etc('a')}:1 1`,
    systemd: undefined,
  },
  'the other name of the key': {
    files: { [etc('a')]: `${on}net.ipv4.conf.all.forwarding = 0\n` },
    wins: `${etc('a')}:2 0`,
  },
  'a repeated value does not move in the queue': {
    files: { [etc('a')]: `${on}net.ipv4.conf.all.forwarding = 0\n${on}` },
    wins: `${etc('a')}:3 1`,
    systemd: `${etc('a')}:2 0`,
  },
  'sysctl.conf comes last, or not at all': {
    files: { [etc('zz')]: off, '/etc/sysctl.conf': on },
    wins: '/etc/sysctl.conf:1 1',
    systemd: `${etc('zz')}:1 0`,
  },
  'sysctl.conf by an absolute link': {
    files: { [etc('10-a')]: off, [etc('99-sysctl')]: { link: '/etc/sysctl.conf' }, '/etc/sysctl.conf': on },
    wins: '/etc/sysctl.conf:1 1',
  },
  'a dot in an interface name': {
    path: FILTER,
    files: { [etc('a')]: 'net.ipv4.conf.eth0/7.rp_filter = 2\n' },
    wins: `${etc('a')}:1 2`,
  },
  'a glob': { path: FILTER, files: { [etc('a')]: 'net.ipv4.conf.*.rp_filter = 2\n' }, wins: `${etc('a')}:1 2` },
  'a later glob': {
    path: FILTER,
    files: { [etc('a')]: 'net.ipv4.conf.*.rp_filter = 2\n', [etc('b')]: 'net.ipv4.conf.eth*.rp_filter = 1\n' },
    wins: `${etc('b')}:1 1`,
  },
  'a glob spares a key that is set by name': {
    path: FILTER,
    files: { [etc('a')]: 'net/ipv4/conf/eth0.7/rp_filter = 1\nnet.ipv4.conf.*.rp_filter = 2\n' },
    wins: `${etc('a')}:1 1`,
  },
  'a glob spares an excluded key': {
    path: 'net/ipv4/conf/all/rp_filter',
    files: { [etc('a')]: 'net.ipv4.conf.*.rp_filter = 2\n-net.ipv4.conf.all.rp_filter\n' },
  },
};

const expected = (it, reader) => (reader === 'systemd' && 'systemd' in it ? it.systemd : it.wins);

// The pattern and the prefix confine each program to settings that belong to the namespace.
const readers = { procps: 'sysctl -q --pattern net.ipv4 --system', systemd: `${SYSTEMD} --prefix=/net/ipv4` };

for (const [reader, apply] of Object.entries(readers)) {
  t.test(`the winning line, by the rules of ${reader}`, async (t) => {
    for (const [name, it] of Object.entries(cases)) {
      const files = { ...it.files, ...(reader === 'systemd' && { [SYSTEMD]: '' }) };
      const boot = await stagedFacts(t, { files }).get(bootSysctls);
      const paths = aliasesOf(it.path ?? FORWARD);
      const winner = boot.winner(paths);
      t.equal(winner && `${winner.file}:${winner.line} ${numberIn(winner.value)}`, expected(it, reader), name);
      if (it.ignored) t.match(boot.ignored(paths).why, it.ignored, `${name}: says why the line has no effect`);
    }
  });

  const absent = reader === 'systemd' && !existsSync(SYSTEMD) && 'needs systemd-sysctl: run test/lab/install.sh';
  t.test(`the real ${reader} leaves those values`, { skip: needsRoot('sysctl') || absent }, async (t) => {
    const space = await namespace(t);
    await space.sh('ip link add eth0.7 type bridge');
    for (const [name, it] of Object.entries(cases)) {
      const path = it.path ?? FORWARD;
      const root = writeTree(scratch(t), { '/etc': null, '/run': null, '/usr/lib/sysctl.d': null, ...it.files });
      const script = `for folder in /etc /run /usr/lib/sysctl.d; do mount --bind "$0$folder" $folder; done
        [ ! -d /usr/local/lib/sysctl.d ] || mount -t tmpfs none /usr/local/lib/sysctl.d
        echo 0 >/proc/sys/${path}; ${apply} >/dev/null 2>&1 || true; cat /proc/sys/${path}`;
      const { stdout } = await space.exec(['unshare', '--mount', 'sh', '-ec', script, root]);
      t.equal(stdout, expected(it, reader)?.split(' ')[1] ?? '0', name);
    }
  });
}
