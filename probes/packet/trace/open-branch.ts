import { type Decider, describe, type Doubt, type Step } from './branch.ts';
import type { Route } from '../../host/net/routing.ts';
import { type Flight, keyOf } from '../state.ts';
import type { BaseChain, Rule } from '../rule.ts';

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

/** One of the branches that a trace is following. Branches share what they have in common. */
export interface Runner {
  flight: Flight;
  trail?: { step: Step; before: Runner['trail'] };
  assumptions: Assumption[];
  /** The random choices so far. */
  draws: string;
  /** The most telling reason so far why the packet goes on. */
  passed?: Decision & { rank: number };
  route?: Route;
}

export interface Ending extends Decision {
  runner: Runner;
  verdict: 'accept' | 'drop' | 'reject' | 'unknown';
  /** In iptables' words: `icmp-host-prohibited`, `tcp-reset`. */
  rejectWith?: string;
  errno?: string;
  fate?: 'delivered' | 'left';
}

export function withStep(runner: Runner, step: Step): Runner {
  return { ...runner, trail: { step, before: runner.trail } };
}

export function noting(runner: Runner, stage: Step['stage'], decider: Decider, effect?: string): Runner {
  return withStep(runner, { stage, depth: 0, ...describe(decider), effect });
}

export function changing(runner: Runner, changes: Partial<Flight>): Runner {
  return { ...runner, flight: { ...runner.flight, ...changes } };
}

export function stepsOf(runner: Runner): Step[] {
  const steps: Step[] = [];
  for (let trail = runner.trail; trail; trail = trail.before) steps.push(trail.step);
  return steps.reverse();
}

/** Joins the branches that a doubt parted and that have come to the same state. Their doubt no longer matters. */
export function merge(runners: Runner[]): Runner[] {
  if (runners.length < 2 || runners.every(({ assumptions }) => assumptions.length === 0)) return runners;
  const boldness = ({ assumptions }: Runner): number => assumptions.filter(({ outcome }) => outcome > 0).length;
  const byState = new Map<string, Runner>();
  for (const runner of runners) {
    const key = `${runner.draws} ${keyOf(runner.flight)}`;
    const twin = byState.get(key) ?? runner;
    const shared = twin.assumptions.filter((a) =>
      runner.assumptions.some((b) => a.key === b.key && a.outcome === b.outcome),
    );
    byState.set(key, { ...(boldness(runner) < boldness(twin) ? runner : twin), assumptions: shared });
  }
  return [...byState.values()];
}
