import type { Route, RoutingRule } from '../../host/net/routing.ts';
import type { BaseChain, Rule } from '../rule.ts';
import { keyOf, type PacketState } from '../state.ts';
import { type Decider, describe, type Doubt, type Step } from './branch.ts';

export interface Decision {
  decidedBy: Decider;
  stack: Rule[];
  base?: BaseChain;
}

/** One outcome of a doubt. Outcome 0 is the one where nothing happens. */
export interface Assumption extends Doubt {
  /** The same for every branch that met this doubt. */
  key: object;
  outcome: number;
}

/** A branch that the trace is still following. Branches share what they have in common. */
export interface OpenBranch {
  packet: PacketState;
  trail?: { step: Step; before: OpenBranch['trail'] };
  assumptions: Assumption[];
  /** The random choices so far. */
  draws: string;
  /** The best reason found so far for why the packet is accepted. */
  passed?: Decision & { rank: number };
  route?: Route;
  routingRule?: RoutingRule;
}

export interface EndedBranch extends Decision {
  branch: OpenBranch;
  verdict: 'accept' | 'drop' | 'reject' | 'unknown';
  /** In iptables' words: `icmp-host-prohibited`, `tcp-reset`. */
  rejectWith?: string;
  errno?: string;
  fate?: 'delivered' | 'left';
}

export function withStep(branch: OpenBranch, step: Step): OpenBranch {
  return { ...branch, trail: { step, before: branch.trail } };
}

export function noting(branch: OpenBranch, stage: Step['stage'], decider: Decider, effect?: string): OpenBranch {
  return withStep(branch, { stage, depth: 0, ...describe(decider), effect });
}

export function changing(branch: OpenBranch, changes: Partial<PacketState>): OpenBranch {
  return { ...branch, packet: { ...branch.packet, ...changes } };
}

export function stepsOf(branch: OpenBranch): Step[] {
  const steps: Step[] = [];
  for (let trail = branch.trail; trail; trail = trail.before) steps.push(trail.step);
  return steps.reverse();
}

/** Joins branches that were split by a doubt and now have the same state, because that doubt no longer matters. */
export function merge(branches: OpenBranch[]): OpenBranch[] {
  if (branches.length < 2 || branches.every(({ assumptions }) => assumptions.length === 0)) return branches;
  const assumedCount = ({ assumptions }: OpenBranch): number => assumptions.filter(({ outcome }) => outcome > 0).length;
  const byState = new Map<string, OpenBranch>();
  for (const branch of branches) {
    const key = `${branch.draws} ${keyOf(branch.packet)}`;
    const twin = byState.get(key) ?? branch;
    const shared = twin.assumptions.filter((a) =>
      branch.assumptions.some((b) => a.key === b.key && a.outcome === b.outcome),
    );
    byState.set(key, { ...(assumedCount(branch) < assumedCount(twin) ? branch : twin), assumptions: shared });
  }
  return [...byState.values()];
}
