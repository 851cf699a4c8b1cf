import type { Cycle } from './source.ts';

export type DialSource = object;

export function dialSource(): (cycle: Cycle) => DialSource {
  return () => ({});
}
