// The limit belongs to the whole machine, so files under the host root stand in for it and for the counters.
import t from 'tap';
import { conntrack } from '../../probes/conntrack/index.ts';
import { tableFull } from '../../probes/conntrack/table-full.ts';
import { readGauge } from '../../probes/inspect.ts';
import { judge, scratch, stagedFacts, writeTree } from '../lab/host.ts';
import { namespace, needsRoot } from '../lab/namespace.ts';
import { evidenceOf, verdict } from '../sysctl/verdict.ts';
import { statisticsFile } from './statistics.ts';

const columns = {
  current: 'clashres found new invalid ignore delete chainlength insert insert_failed drop early_drop icmp_error',
  old: 'searched found new invalid ignore delete delete_list insert insert_failed drop early_drop',
};

const node = (count, counters = {}, { limit = 1000, names = columns.current } = {}) => ({
  '/proc/sys/net/netfilter/nf_conntrack_count': `${count}\n`,
  '/proc/sys/net/netfilter/nf_conntrack_max': `${limit}\n`,
  '/proc/net/stat/nf_conntrack': statisticsFile(names, count, counters),
});

async function twoSamples(t, first, second) {
  const memory = new Map();
  await judge(t, tableFull, { files: first, memory });
  return judge(t, tableFull, { files: second, memory });
}

t.test('judges the fill and the rise of the counters', async (t) => {
  const old = { names: columns.old };
  const cases = [
    ['at the limit', node(1000), node(1000), 'critical'],
    ['near it and dropping', node(950, { drop: 9 }), node(950, { drop: 26 }), 'critical'],
    ['a hair below it', node(990), node(990), 'warning'],
    ['a burst that is over', node(100), node(100, { early_drop: 40 }), 'warning'],
    ["an older kernel's columns", node(100, {}, old), node(100, { drop: 3 }, old), 'warning'],
    ['high but steady', node(930), node(930), 'pass'],
    ['old counters', node(100, { drop: 5000, early_drop: 70 }), node(100, { drop: 5000, early_drop: 70 }), 'pass'],
    ['insertion races', node(100), node(100, { drop: 7, insert_failed: 7 }), 'pass'],
    ['invalid packets', node(100), node(100, { drop: 2, invalid: 30 }), 'pass'],
    ['a counter that wrapped', node(100, { drop: 0xffffff }), node(100, { drop: 1 }), 'pass'],
    ['no limit', node(5000, {}, { limit: 0 }), node(5000, {}, { limit: 0 }), 'pass'],
    [
      'garbage',
      node(1),
      { ...node(1), '/proc/sys/net/netfilter/nf_conntrack_count': 'many' },
      'error: /proc/sys/net/netfilter/nf_conntrack_count does not hold a number',
    ],
  ];
  for (const [name, first, second, expected] of cases)
    t.equal(verdict(await twoSamples(t, first, second)), expected, name);
});

t.test('what the kernel does not offer', async (t) => {
  t.equal(verdict(await judge(t, tableFull, { host: { sysctl: undefined } })), 'skipped');
  t.equal(
    verdict(await judge(t, tableFull, { files: node(1000), host: { networkStatistics: undefined } })),
    'critical',
  );
});

t.test('gives the limit, the line that sets it, and the drops of all CPUs', async (t) => {
  const boot = { '/etc/sysctl.d/tuning.conf': '# tuning\nnet.netfilter.nf_conntrack_max=1000\n' };
  const [problem] = (await twoSamples(t, node(1000, { drop: 9 }), { ...node(1000, { drop: 26 }), ...boot })).problems;
  t.same(evidenceOf(problem), [
    '/proc/sys/net/netfilter/nf_conntrack_max: net.netfilter.nf_conntrack_max = 1000; needed: 2000, because the table holds 1000 entries',
    '/etc/sysctl.d/tuning.conf:2: net.netfilter.nf_conntrack_max=1000',
    '/proc/net/stat/nf_conntrack: 34 packets dropped and 0 connections evicted since the last sample',
  ]);
  t.match(problem.remedy, {
    text: /conntrack.min to 2000/,
    commands: ['sysctl -w net.netfilter.nf_conntrack_max=2000'],
  });
});

t.test('has gauges for the count and the limit', async (t) => {
  const facts = stagedFacts(t, { files: node(123) });
  const values = await Promise.all(conntrack.gauges.slice(0, 2).map((gauge) => readGauge(gauge, facts)));
  t.same(
    values.map(({ readings }) => readings),
    [[{ value: 123 }], [{ value: 1000 }]],
  );
});

t.test("counts a namespace's real connections against a stand-in limit", { skip: needsRoot('iptables') }, async (t) => {
  const space = await namespace(t);
  await space.sh(`iptables -A OUTPUT -m conntrack --ctstate NEW -j ACCEPT
    sysctl -qw net.netfilter.nf_conntrack_udp_timeout=600
    for port in {2001..2050}; do echo >/dev/udp/127.0.0.1/$port; done`);
  const root = writeTree(scratch(t), { '/proc/sys/net/netfilter/nf_conntrack_max': '50\n' });
  const { findings } = await space.check('--host-root', root, '--only', 'conntrack');
  t.match(findings, [{ check: 'conntrack.table-full', severity: 'critical', summary: /50 of 50/ }]);
});
