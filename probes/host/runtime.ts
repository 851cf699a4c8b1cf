import type { Cycle } from './source.ts';

export type RuntimeSource = object;

export function runtimeSource(): (cycle: Cycle) => RuntimeSource {
  return () => ({});
}
