import type { Cycle } from './source.ts';

export type NetfilterSource = object;

export function netfilterSource(): (cycle: Cycle) => NetfilterSource {
  return () => ({});
}
