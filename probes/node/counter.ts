import type { Facts } from '../facts.ts';
import { isWithin } from './age.ts';
import { clock } from './basics.ts';

const WINDOW_SECONDS = 25;

export type Samples<T> = { at: number; value: T }[];

/**
 * Adds a sample of a counter, and drops those that are no longer needed. The first that is returned is the one to compare
 * with: the newest that is old enough, or else the oldest. So a rise means the same however often the node is read.
 */
export function withSample<T>(earlier: Samples<T> | undefined, at: number, value: T): Samples<T> {
  const all = earlier ?? [];
  const start = all.findLastIndex((sample) => !isWithin(WINDOW_SECONDS, at, sample.at));
  return [...all.slice(Math.max(start, 0)), { at, value }];
}

/** The first sample of an old snapshot has no time, and so counts as taken long ago. */
export async function sampleTime(facts: Facts): Promise<number> {
  return (await facts.ifKnown(clock))?.now ?? 0;
}
