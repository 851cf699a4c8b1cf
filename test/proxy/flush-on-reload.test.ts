import t from 'tap';
import { ruleFlushers } from '../../probes/proxy/facts/rule-flushers.ts';
import { flushOnReload } from '../../probes/proxy/flush-on-reload.ts';
import { running, stagedFacts } from '../lab/host.ts';
import { stageNode } from '../lab/node.ts';
import { inspector } from './inspector.ts';
import { mapPorts, needsPortmap, sandboxIds } from './portmap.ts';

t.setTimeout(600_000);

const enabled = (unit) => ({
  [`/etc/systemd/system/multi-user.target.wants/${unit}`]: { link: `/usr/lib/systemd/system/${unit}` },
});
const conf = (text) => ({ ...enabled('nftables.service'), '/etc/nftables.conf': text });
const stock = conf('#!/usr/sbin/nft -f\n\nflush ruleset\n\ntable inet filter {}\n');
const unit = '/usr/lib/systemd/system/nftables.service';

const cases = [
  ['the stock file', stock, '/etc/nftables.conf:3'],
  ['odd spacing, a semicolon and CRLF', conf('\t flush   ruleset ; # all\r\n'), '/etc/nftables.conf:1'],
  ['a flush of the ip family', conf('flush ruleset ip\n'), '/etc/nftables.conf:1'],
  [
    'a unit that flushes by itself',
    {
      ...conf(''),
      [unit]: '[Service]\nExecReload=/sbin/nft \'flush ruleset; include "/etc/sysconfig/nftables.conf";\'\n',
    },
    `${unit}:2`,
  ],
  [
    'a unit that loads another file',
    { ...conf(''), [unit]: 'ExecStart=/sbin/nft -f /etc/fw.nft\n', '/etc/fw.nft': 'flush ruleset' },
    '/etc/fw.nft:1',
  ],
  [
    'saved iptables rules with a nat table',
    { ...enabled('netfilter-persistent.service'), '/etc/iptables/rules.v4': '*filter\nCOMMIT\n*nat\nCOMMIT\n' },
    '/etc/iptables/rules.v4:3',
  ],
  [
    'firewalld',
    { '/etc/firewalld/firewalld.conf': '# FlushAllOnReload=no\nFlushAllOnReload=yes\n' },
    '/etc/firewalld/firewalld.conf:2',
  ],
  ['a disabled unit', { '/etc/nftables.conf': 'flush ruleset\n' }],
  ['a masked unit', { ...stock, '/etc/systemd/system/nftables.service': { link: '/dev/null' }, '/dev/null': '' }],
  ['a flush that is commented out', conf('# flush ruleset\n')],
  [
    "a flush of the firewall's own table",
    { ...conf('flush table inet filter\nflush ruleset inet\n'), [unit]: 'ExecStop=/usr/sbin/nft flush ruleset\n' },
  ],
];
for (const [name, files, source] of cases) {
  t.test(name, async (t) => {
    const flushers = await stagedFacts(t, { files, host: { processes: [running('firewalld')] } }).get(ruleFlushers);
    t.same(
      flushers.map(({ evidence }) => evidence.source),
      source ? [source] : [],
    );
  });
}

t.test('it counts by the rules that would be lost', { skip: needsPortmap(), timeout: 300_000 }, async (t) => {
  const lab = await stageNode(t, { proxy: 'iptables-legacy', files: stock });
  const node = inspector(lab.node, lab.root);
  t.same(await node.problems(flushOnReload), [], 'nft cannot flush iptables-legacy');

  await lab.node.sh(
    'iptables-legacy-save | iptables-nft-restore; for table in nat filter mangle; do iptables-legacy -t $table -F; iptables-legacy -t $table -X; done',
  );
  t.match(await node.problems(flushOnReload), [{ subject: '/etc/nftables.conf', severity: 'info' }]);

  await mapPorts(lab, sandboxIds.pod, lab.ip.pod, [{ hostPort: 443, containerPort: 8080, protocol: 'tcp' }]);
  t.match(await node.problems(flushOnReload), [
    { severity: 'warning', impact: [/Services/, /^hostPort 443\/tcp will stay dead/] },
  ]);
});
