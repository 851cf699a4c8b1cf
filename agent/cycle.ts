import { setTimeout as sleep } from 'node:timers/promises';
import type { Check } from '../probes/check.ts';
import { Absent } from '../probes/errors.ts';
import { Facts, type Memory } from '../probes/facts.ts';
import type { Host, Round } from '../probes/host/host.ts';
import { runCheck } from '../probes/inspect.ts';
import { clock, identity } from '../probes/node/basics.ts';
import { nodeName } from '../probes/node/cluster.ts';
import { kubeletPresence } from '../probes/node/installation.ts';
import { counters, flowStandings } from '../probes/registry.ts';
import type { Observation } from './assemble.ts';
import type { Context } from './context.ts';
import './v8-settings.ts';

export const DEADLINE_SECONDS = 40;
const SAMPLE_GAP_MS = 500;

interface CycleOptions {
  memory?: Memory;
  round?: Round;
  stop?: AbortSignal;
}

/** Lends `use` one cycle's facts. Whatever is still being read at the deadline, or afterwards, fails. */
export async function withFacts<T>(
  { machine, settings }: Context,
  { memory, round, stop }: CycleOptions,
  use: (facts: Facts, host: Host) => Promise<T>,
): Promise<T> {
  const cycle = new AbortController();
  const late = (): void => cycle.abort(new Error(`the cycle passed its deadline of ${DEADLINE_SECONDS} s`));
  const end = (): void => cycle.abort(new Error('the cycle has ended'));
  const timer = setTimeout(late, DEADLINE_SECONDS * 1000);
  stop?.addEventListener('abort', end);
  try {
    const host = machine.open(cycle.signal, round);
    return await use(new Facts(host, settings, memory), host);
  } finally {
    clearTimeout(timer);
    stop?.removeEventListener('abort', end);
    end();
  }
}

/** A first sample of the counters, for a pass that has no cycle before it. */
export async function sampleCounters(context: Context): Promise<Memory> {
  const memory: Memory = new Map();
  await withFacts(context, { memory, round: 'baseline' }, (facts) =>
    Promise.all(counters.map((fact) => facts.ifKnown(fact))),
  );
  if (context.api && memory.size > 0) await sleep(SAMPLE_GAP_MS);
  return memory;
}

export async function observe(facts: Facts, checks: Check[]): Promise<Observation> {
  const [time, node, host, notice, results, flows] = await Promise.all([
    facts.ifKnown(clock),
    facts.ifKnown(nodeName),
    facts.ifKnown(identity),
    facts.get(kubeletPresence).then(
      () => undefined,
      (error: unknown) => (error instanceof Absent ? error.message : undefined),
    ),
    Promise.all(checks.map((check) => runCheck(check, facts))),
    // They rest on every probe, which a run of a few other checks must not send.
    checks.some(({ id }) => id.startsWith('traffic.')) ? facts.ifKnown(flowStandings) : undefined,
  ]);
  return {
    now: time?.now ?? Date.now(),
    node: node ?? 'unknown',
    host,
    notice,
    flows: flows?.length ? flows : undefined,
    results,
  };
}
