// The thresholds belong to the whole machine, so files under the host root stand in for them and for the counters.
import t from 'tap';
import { conntrack } from '../../probes/conntrack/index.ts';
import { neighbourTable } from '../../probes/conntrack/neighbour-table.ts';
import { readGauge } from '../../probes/inspect.ts';
import { judge, stagedFacts } from '../lab/host.ts';
import { verdict } from '../sysctl/verdict.ts';
import { statisticsFile } from './statistics.ts';

const columns = 'allocs destroys hash_grows lookups hits res_failed forced_gc_runs unresolved_discards table_fulls';

const table = (family, entries, fulls) => ({
  [`/proc/net/stat/${family === 'ipv4' ? 'arp' : 'ndisc'}_cache`]: statisticsFile(columns, entries, {
    table_fulls: fulls,
  }),
  [`/proc/sys/net/${family}/neigh/default/gc_thresh2`]: '512\n',
  [`/proc/sys/net/${family}/neigh/default/gc_thresh3`]: '1024\n',
});

async function after(t, family, entries, [before, now], neighbours = []) {
  const memory = new Map();
  const sample = (fulls) => ({ ...table('ipv4', 5, 0), ...table('ipv6', 5, 0), ...table(family, entries, fulls) });
  await judge(t, neighbourTable, { files: sample(before), memory, host: { neighbours } });
  return judge(t, neighbourTable, { files: sample(now), memory, host: { neighbours } });
}

t.test('judges the fill and the rise of the refusals', async (t) => {
  const flannel = Array.from({ length: 1000 }, (_, n) => ({
    address: `10.${n >> 8}.${n % 256}.0`,
    states: ['PERMANENT'],
  }));
  const cases = [
    ['overflowing', ['ipv4', 1024, [3, 8]], 'critical'],
    ['overflowing in IPv6', ['ipv6', 700, [0, 1]], 'critical'],
    ['at the limit', ['ipv4', 1020, [0, 0]], 'warning'],
    ['more than half, which the rows of two CPUs must not double', ['ipv4', 600, [0, 0]], 'pass'],
    ['an overflow in the past', ['ipv4', 40, [90, 90]], 'pass'],
    ["flannel's permanent entries", ['ipv4', 1100, [0, 0], flannel], 'pass'],
  ];
  for (const [name, node, expected] of cases) t.equal(verdict(await after(t, ...node)), expected, name);
});

t.test("raises the thresholds of the table's own family", async (t) => {
  const [{ remedy }] = (await after(t, 'ipv6', 1024, [0, 1])).problems;
  t.same(remedy.commands, [
    'sysctl -w net.ipv6.neigh.default.gc_thresh3=4096',
    'sysctl -w net.ipv6.neigh.default.gc_thresh2=2048',
  ]);
  t.match(remedy.persist[0], /gc_thresh3 = 4096' >> \/etc\/sysctl.d\//);
});

t.test('tables that cannot be seen or read', async (t) => {
  t.equal(verdict(await judge(t, neighbourTable, { host: { networkStatistics: undefined } })), 'skipped');
  const files = { '/proc/net/stat/arp_cache': 'entries allocs\n0000zzzz\n' };
  t.equal(
    verdict(await judge(t, neighbourTable, { files })),
    'error: /proc/net/stat/arp_cache is not a table of counters',
  );
});

t.test('has a gauge for each family', async (t) => {
  const facts = stagedFacts(t, { files: { ...table('ipv4', 300, 0), ...table('ipv6', 20, 0) } });
  const gauge = conntrack.gauges.find(({ name }) => name === 'nodenet_neighbour_entries');
  t.same((await readGauge(gauge, facts)).readings, [
    { labels: { family: 'ipv4' }, value: 300 },
    { labels: { family: 'ipv6' }, value: 20 },
  ]);
});
