import type { Check, Gauge, Reading } from './check.ts';
import { Absent, messageOf } from './errors.ts';
import type { Facts } from './facts.ts';
import type { Problem } from './finding.ts';
import { stopwatch } from './host/io/clock.ts';
import { printableRemedy } from './shell.ts';

export interface CheckResult {
  id: string;
  problems: Problem[];
  passed?: string;
  /** Why it does not apply. */
  skipped?: string;
  /** Why it, or a part of it, could not be read or decided. */
  undecided?: string;
  /** It could look at nothing at all. */
  blind?: boolean;
  seconds: number;
}

export interface GaugeResult {
  gauge: Gauge;
  readings: Reading[];
}

/** Never rejects: a check that fails is a result like any other. */
export async function runCheck(check: Check, facts: Facts): Promise<CheckResult> {
  const elapsed = stopwatch();
  const outcome = await check
    .run(facts)
    .catch((error: unknown) =>
      error instanceof Absent ? { skipped: error.message } : { undecided: messageOf(error), blind: true },
    );
  const result = Array.isArray(outcome) ? { problems: outcome } : { problems: [], ...outcome };
  const problems = result.problems.map((it) => ({ ...it, remedy: printableRemedy(it.remedy) }));
  return { id: check.id, ...result, problems, seconds: elapsed() };
}

export async function readGauge(gauge: Gauge, facts: Facts): Promise<GaugeResult> {
  return { gauge, readings: await gauge.read(facts).catch(() => []) };
}
