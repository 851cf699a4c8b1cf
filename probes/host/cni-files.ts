import type { Cycle } from './source.ts';

export type CniFileSource = object;

export function cniFileSource(): (cycle: Cycle) => CniFileSource {
  return () => ({});
}
