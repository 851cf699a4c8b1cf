import type { Cycle } from './source.ts';

export type RoutingSource = object;

export function routingSource(): (cycle: Cycle) => RoutingSource {
  return () => ({});
}
