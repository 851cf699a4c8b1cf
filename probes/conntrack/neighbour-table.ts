import { familyOf } from '../address.ts';
import { defineCheck } from '../check.ts';
import type { Facts } from '../facts.ts';
import type { Problem } from '../finding.ts';
import { neighbours } from '../node/basics.ts';
import { advise } from '../node/sysctl/change.ts';
import { liveSysctls } from '../node/sysctl/live.ts';
import { sysctlName } from '../packet/trace/branch.ts';
import { rise } from './facts/statistics.ts';
import {
  isFull,
  neighbourStatistics,
  type NeighbourTable,
  neighbourTables,
  neighbourThreshold,
} from './facts/tables.ts';

async function judge(facts: Facts, { family, entries, limit, counters, earlier }: NeighbourTable): Promise<Problem[]> {
  const refused = rise('table_fulls', counters, earlier);
  if (refused === 0) {
    if (!isFull(entries, limit)) return [];
    // Permanent entries, such as flannel's one for each node, do not count toward the limit.
    const permanent = (await facts.get(neighbours)).filter(
      ({ address, states }) => familyOf(address) === family && states.includes('PERMANENT'),
    );
    if (!isFull(entries - permanent.length, limit)) return [];
  }

  const live = await facts.get(liveSysctls);
  const raised = Math.max(limit, entries) * 4;
  const { evidence, remedy } = await advise(facts, [
    {
      path: neighbourThreshold(family, 3),
      live: String(limit),
      needed: String(raised),
      why: `the node and its pods together hold ${entries} entries`,
    },
    {
      path: neighbourThreshold(family, 2),
      live: await live(neighbourThreshold(family, 2)),
      needed: String(raised / 2),
      why: 'above it the kernel evicts entries after five seconds',
    },
  ]);
  const table = `${family === 'ipv4' ? 'ARP' : 'IPv6 neighbour'} table`;
  const counted = `${entries} entries; ${refused} refused since the last sample`;
  return [
    {
      subject: sysctlName(neighbourThreshold(family, 3)),
      severity: refused > 0 ? 'critical' : 'warning',
      summary: `The ${table} ${refused > 0 ? 'is overflowing' : 'has reached'} its limit of ${limit} entries`,
      impact: ["packets to a pod or node that is not in the table are lost, or fail with 'no buffer space available'"],
      evidence: [...evidence, { source: `/proc/net/stat/${neighbourStatistics[family]}`, text: counted }],
      remedy: {
        ...remedy,
        text: "Raise the thresholds. The limit spans every pod's namespace, so `ip neigh` on the node shows only a part.",
      },
    },
  ];
}

export const neighbourTable = defineCheck({
  id: 'conntrack.neighbour-table',
  title: 'The ARP and IPv6 neighbour tables have room for new entries',
  about:
    'The node and all its pods share one neighbour table for each family. At `gc_thresh3` the kernel cannot learn ' +
    'another address, and packets to it are lost. The check is critical while the count of refusals rises, and a ' +
    'warning when the table is at its limit.',
  quietOn: ['The default thresholds on a small node', "flannel's permanent entries", 'Overflows in the past'],
  symptoms: [
    'arp_cache: neighbor table overflow!',
    'ndisc_cache: neighbor table overflow!',
    'neighbor table overflow',
    'neighbour table overflow',
    'no buffer space available',
    'ENOBUFS',
  ],
  async run(facts) {
    const tables = await facts.get(neighbourTables);
    return (await Promise.all(tables.map((table) => judge(facts, table)))).flat();
  },
});
