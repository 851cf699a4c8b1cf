import { defineRememberedFact, type Facts } from '../facts.ts';
import type { Evidence } from '../finding.ts';
import { protocolCounter } from '../host/activity/protocol-counters.ts';
import { type Samples, sampleTime, withSample } from './counter.ts';
import { kubeletPresence } from './installation.ts';

export type LossKind = 'queue' | 'checksum' | 'backlog' | 'link-errors' | 'link-drops' | 'invalid' | 'routing';

/** A count of lost packets. */
export interface Loss {
  kind: LossKind;
  /** A queue's number, a protocol, a link with its direction, or the kernel's name for the counter. */
  place: string;
  /** Below /proc/net. */
  file: string;
  /** Completes "12 packets …". */
  what: string;
  lost: number;
  /** The packets that passed the same place, where the kernel counts them. */
  passed?: number;
}

type Reader = (text: string) => Omit<Loss, 'file'>[];

const rowsOf = (text: string): string[][] =>
  text
    .split('\n')
    .filter(Boolean)
    .map((line) => line.trim().split(/\s+/));
const hexSum = (rows: string[][], column: number): number =>
  rows.reduce((sum, row) => sum + parseInt(row[column] ?? '0', 16), 0);

const readers: Record<string, Reader> = {
  'netfilter/nfnetlink_queue': (text) =>
    rowsOf(text).map(([place = '', , , , , full, unsent]) => ({
      kind: 'queue',
      place,
      what: `were dropped at netfilter queue ${place}, whose program does not keep up`,
      lost: Number(full) + Number(unsent),
    })),
  snmp: (text) => [
    ...['Tcp', 'Udp'].map((protocol): Omit<Loss, 'file'> => ({
      kind: 'checksum',
      place: protocol.toUpperCase(),
      what: `of ${protocol.toUpperCase()} had a wrong checksum`,
      lost: protocolCounter(text, protocol, 'InCsumErrors') ?? 0,
      passed: protocolCounter(text, protocol, protocol === 'Tcp' ? 'InSegs' : 'InDatagrams'),
    })),
    {
      kind: 'routing',
      place: 'IpInAddrErrors',
      what: 'were for another address, and were not forwarded',
      lost: protocolCounter(text, 'Ip', 'InAddrErrors') ?? 0,
    },
  ],
  netstat: (text) => [
    {
      kind: 'routing',
      place: 'IPReversePathFilter',
      what: 'were dropped by rp_filter',
      lost: protocolCounter(text, 'TcpExt', 'IPReversePathFilter') ?? 0,
    },
    {
      kind: 'routing',
      place: 'InNoRoutes',
      what: 'had no route',
      lost: protocolCounter(text, 'IpExt', 'InNoRoutes') ?? 0,
    },
  ],
  softnet_stat: (text) => [
    {
      kind: 'backlog',
      place: 'net.core.netdev_max_backlog',
      what: "were dropped because a CPU's backlog was full",
      lost: hexSum(rowsOf(text), 1),
      passed: hexSum(rowsOf(text), 0),
    },
  ],
  'stat/nf_conntrack'(text) {
    const [names = [], ...rows] = rowsOf(text);
    return [
      {
        kind: 'invalid',
        place: 'conntrack',
        what: 'were INVALID to conntrack',
        lost: hexSum(rows, names.indexOf('invalid')),
      },
    ];
  },
  dev: (text) =>
    rowsOf(text.replaceAll(':', ' '))
      .slice(2)
      .flatMap(([name = '', ...columns]) =>
        (['receiving', 'sending'] as const).flatMap((way, index): Omit<Loss, 'file'>[] => {
          const [, passed, errors = 0, dropped = 0] = columns.slice(index * 8).map(Number);
          const place = `${name}, ${way}`;
          return [
            { kind: 'link-errors', place, what: `had errors on ${place}`, lost: errors, passed },
            { kind: 'link-drops', place, what: `were dropped on ${place}`, lost: dropped, passed },
          ];
        }),
      ),
};

/** Samples of every counter, by its kind and place. */
export const lossCounters = defineRememberedFact<Samples<Map<string, Loss>>>(async (host, facts, previous) => {
  await facts.get(kubeletPresence);
  const files = Object.entries(readers).map(async ([file, read]) =>
    read((await host.networkStatistics(file)) ?? '').map((loss): Loss => ({ ...loss, file })),
  );
  const all = (await Promise.all(files)).flat();
  return withSample(
    previous,
    await sampleTime(facts),
    new Map(all.map((loss) => [`${loss.kind} ${loss.place}`, loss])),
  );
});

export interface Rise extends Loss {
  seconds: number;
}

/** The counters that rose in the last half minute, or during a single pass, each by how much. The largest come first. */
export async function risingLosses(facts: Facts): Promise<Rise[]> {
  const samples = await facts.get(lossCounters);
  const [first, last] = [samples[0], samples.at(-1)];
  if (!first || !last) return [];
  const seconds = Math.max(1, Math.round((last.at - first.at) / 1000));
  const rises = [...last.value].flatMap(([key, now]): Rise[] => {
    const before = first.value.get(key);
    if (!before || !(now.lost > before.lost)) return [];
    const passed = now.passed === undefined ? undefined : Math.max(0, now.passed - (before.passed ?? 0));
    return [{ ...now, lost: now.lost - before.lost, passed, seconds }];
  });
  return rises.sort((a, b) => b.lost - a.lost);
}

export function riseEvidence({ file, lost, what, passed, seconds }: Rise): Evidence {
  const beside = passed === undefined ? '' : `, while ${passed} passed`;
  return { source: `/proc/net/${file}`, text: `in ${seconds} s, ${lost} packets ${what}${beside}` };
}

/** For a finding on traffic that fails: where the kernel is losing packets at the same time. */
export async function lossEvidence(facts: Facts): Promise<Evidence[]> {
  const rises = await risingLosses(facts).catch(() => []);
  return rises.slice(0, 3).map(riseEvidence);
}
