import type { Cycle } from './source.ts';

export type FirewallFileSource = object;

export function firewallFileSource(): (cycle: Cycle) => FirewallFileSource {
  return () => ({});
}
