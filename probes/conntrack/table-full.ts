import { defineCheck } from '../check.ts';
import { advise } from '../node/sysctl/change.ts';
import { rise } from './facts/statistics.ts';
import { CONNTRACK_LIMIT, conntrackTable, isFull } from './facts/tables.ts';

const TOP_SOURCES = "conntrack -L | grep -o 'src=[^ ]*' | sort | uniq -c | sort -rn | head";

export const tableFull = defineCheck({
  id: 'conntrack.table-full',
  title: 'The connection tracking table has room for new connections',
  about:
    'At `nf_conntrack_max` the kernel evicts unanswered connections and then drops new ones, so probes and requests ' +
    "fail at random under load. The check compares the count with the limit, and watches the kernel's counters " +
    'between two samples, which shows a burst that is already over.',
  quietOn: [
    'High but steady use',
    'Counters that rose in the past and now stand still',
    'Drops from insertion races and invalid packets, which the same counter includes',
  ],
  symptoms: ['nf_conntrack: table full, dropping packet', 'table full', 'nf_conntrack: table full in netns'],
  async run(facts) {
    const { entries, limit, counters, earlier } = await facts.get(conntrackTable);
    const rose = (column: string): number => rise(column, counters, earlier);
    const full = isFull(entries, limit);
    // `drop` also counts packets that lost an insertion race, and some invalid ones.
    const dropped = Math.max(0, rose('drop') - (full ? 0 : rose('insert_failed') + rose('invalid')));
    const evicted = rose('early_drop');
    const overflowed = dropped + evicted > 0;
    if (!full && !overflowed) return [];

    const needed = String(limit * 2);
    const why = `the table holds ${entries} entries${full ? '' : ' now, and was full a moment ago'}`;
    const { evidence, remedy } = await advise(facts, [{ path: CONNTRACK_LIMIT, live: String(limit), needed, why }]);
    const losses = `${dropped} packets dropped and ${evicted} connections evicted since the last sample`;
    return [
      {
        subject: 'net.netfilter.nf_conntrack_max',
        severity: entries >= limit || (overflowed && entries >= limit * 0.9) ? 'critical' : 'warning',
        summary: full
          ? `The conntrack table is full (${entries} of ${limit}), so new connections are dropped`
          : `The conntrack table overflowed its limit of ${limit} in a burst of connections`,
        impact: ['new connections to, from and through this node time out at random, probes and DNS lookups included'],
        evidence: [...evidence, ...(overflowed ? [{ source: '/proc/net/stat/nf_conntrack', text: losses }] : [])],
        remedy: {
          ...remedy,
          text:
            `Raise the limit. kube-proxy overwrites it when it starts, so also set conntrack.min to ${needed} in ` +
            `kube-proxy's config. Then find the client that fills the table: ${TOP_SOURCES}`,
        },
      },
    ];
  },
});
