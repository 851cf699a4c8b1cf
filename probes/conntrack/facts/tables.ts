import { families, type Family } from '../../address.ts';
import { Absent } from '../../errors.ts';
import { defineRememberedFact } from '../../facts.ts';
import type { Host } from '../../host/host.ts';
import { type Samples, sampleTime, withSample } from '../../node/counter.ts';
import { parseStatistics, type Statistics } from './statistics.ts';

export interface Table {
  entries: number;
  limit: number;
  /** Missing on a kernel that is built without them. */
  counters: Statistics | undefined;
  /** The same a short while ago. */
  earlier: Statistics | undefined;
  samples: Samples<Statistics | undefined>;
}

function sampled(
  previous: Table | undefined,
  at: number,
  counters: Statistics | undefined,
): Omit<Table, 'entries' | 'limit'> {
  const samples = withSample(previous?.samples, at, counters);
  return { counters, samples, earlier: previous && samples[0]?.value };
}

export const CONNTRACK_LIMIT = 'net/netfilter/nf_conntrack_max';
export const neighbourStatistics = { ipv4: 'arp_cache', ipv6: 'ndisc_cache' };
export const neighbourThreshold = (family: Family, step: number): string =>
  `net/${family}/neigh/default/gc_thresh${step}`;

/** Entries come and go so fast that a full table is seldom seen at its very limit. */
export const isFull = (entries: number, limit: number): boolean => limit > 0 && entries >= limit * 0.98;

async function count(host: Host, path: string): Promise<number | undefined> {
  const text = await host.sysctl(path);
  if (text !== undefined && !/^\d+$/.test(text.trim())) throw new Error(`/proc/sys/${path} does not hold a number`);
  return text === undefined ? undefined : Number(text);
}

async function statistics(host: Host, name: string): Promise<Statistics | undefined> {
  const text = await host.networkStatistics(`stat/${name}`);
  return text === undefined ? undefined : parseStatistics(name, text);
}

export const conntrackTable = defineRememberedFact<Table>(async (host, facts, previous) => {
  const [entries, limit, counters] = await Promise.all([
    count(host, 'net/netfilter/nf_conntrack_count'),
    count(host, CONNTRACK_LIMIT),
    statistics(host, 'nf_conntrack'),
  ]);
  if (entries === undefined || limit === undefined) throw new Absent('this kernel does not track connections');
  return { entries, limit, ...sampled(previous, await sampleTime(facts), counters) };
});

export interface NeighbourTable extends Table {
  family: Family;
}

/** One table serves every network namespace, and only the machine's first namespace can see it. */
export const neighbourTables = defineRememberedFact<NeighbourTable[]>(async (host, facts, previous) => {
  const read = async (family: Family): Promise<NeighbourTable[]> => {
    const counters = await statistics(host, neighbourStatistics[family]);
    const limit = await count(host, neighbourThreshold(family, 3));
    if (counters?.entries === undefined || limit === undefined) return [];
    const before = previous?.find((table) => table.family === family);
    return [{ family, entries: counters.entries, limit, ...sampled(before, await sampleTime(facts), counters) }];
  };
  const tables = (await Promise.all(families.map(read))).flat();
  if (tables.length === 0) throw new Absent('the neighbour tables cannot be seen from this network namespace');
  return tables;
});
