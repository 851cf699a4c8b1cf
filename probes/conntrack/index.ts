import type { Area, Gauge } from '../check.ts';
import { conntrackTable, neighbourTables } from './facts/tables.ts';
import { neighbourTable } from './neighbour-table.ts';
import { tableFull } from './table-full.ts';

const conntrackGauge = (name: Gauge['name'], field: 'entries' | 'limit', help: string): Gauge => ({
  name,
  help,
  read: async (facts) => [{ value: (await facts.get(conntrackTable))[field] }],
});

const neighbourGauge = (name: Gauge['name'], field: 'entries' | 'limit', help: string): Gauge => ({
  name,
  help,
  labels: ['family'],
  read: async (facts) =>
    (await facts.get(neighbourTables)).map((table) => ({ labels: { family: table.family }, value: table[field] })),
});

export const conntrack: Area = {
  checks: [tableFull, neighbourTable],
  counters: [conntrackTable, neighbourTables],
  gauges: [
    conntrackGauge('nodenet_conntrack_entries', 'entries', 'Connections that the kernel tracks.'),
    conntrackGauge('nodenet_conntrack_entries_limit', 'limit', 'The most connections that it will track.'),
    neighbourGauge('nodenet_neighbour_entries', 'entries', 'Neighbour entries of the node and all its pods.'),
    neighbourGauge(
      'nodenet_neighbour_entries_limit',
      'limit',
      'The most neighbour entries that the kernel will learn.',
    ),
  ],
};
