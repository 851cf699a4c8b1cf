import pLimit from 'p-limit';
import type { Memory } from '../../probes/facts.ts';
import { stopwatch } from '../../probes/host/io/clock.ts';
import { type Answers, asAnswered, betweenCycles, keepingAnswers } from '../../probes/host/quiet.ts';
import { type CheckResult, type GaugeResult, readGauge, runCheck } from '../../probes/inspect.ts';
import { checks, gauges } from '../../probes/registry.ts';
import type { Observation } from '../assemble.ts';
import type { Context } from '../context.ts';
import { observe, sampleCounters, withFacts } from '../cycle.ts';
import { type Reading, readFollowed } from '../history/changes.ts';
import type { NodeSettings } from '../history/entries.ts';
import { readSettings } from '../history/settings.ts';
import { agree, hasNewDoubt, merge } from './merge.ts';
import type { Found } from './pacer.ts';

/** The checks that judge rules, links and routes. The others wait for the next cycle. */
const reacting = checks.filter(({ id }) => /^(firewall|sysctl|route|cni|proxy|pod)\./.test(id));

export interface Look {
  observation: Observation;
  gauges: GaugeResult[];
  settings: NodeSettings['sections'];
  seconds: number;
}

interface Cycle extends Look {
  answers: Answers;
  /** What a pass between cycles makes of the node as this cycle saw it. It is worked out only when needed. */
  quiet?: Promise<CheckResult[]>;
}

export interface Audience {
  /** Returns whether the history gained an entry. */
  read(reading: Reading): boolean;
  show(look: Look): void;
  /** The subjects of a check's open findings. */
  shown(check: string): string[];
  /** The findings have changed, or are in doubt, so probes and the API server have something to add. */
  wantCycle(): void;
}

/**
 * The agent's two ways to look at the node. A cycle does everything. A pass, which a change starts, only reads the node.
 * It may run beside a cycle, because in an outage a cycle spends many seconds waiting for its probes.
 */
export class Passes {
  readonly #context: Context;
  readonly #audience: Audience;
  readonly #stop: AbortSignal;
  readonly #inTurn = pLimit(1);
  readonly #memory: Memory = new Map();
  #last: Cycle | undefined;
  #results: CheckResult[] = [];
  /** When a pass last had news. A cycle that began before that may be out of date. */
  #newsAt = -Infinity;
  #missed = false;

  constructor(context: Context, audience: Audience, stop: AbortSignal) {
    this.#context = context;
    this.#audience = audience;
    this.#stop = stop;
  }

  async cycle(): Promise<void> {
    const [start, elapsed] = [performance.now(), stopwatch()];
    const answers: Answers = new Map();
    // Live, the last cycle is the counters' earlier sample. A snapshot holds its own.
    const memory = this.#context.api ? this.#memory : await sampleCounters(this.#context);
    const machine = keepingAnswers(this.#context.machine, answers);
    const [observation, readings, settings, reading] = await withFacts(
      { ...this.#context, machine },
      { memory, stop: this.#stop },
      (facts) =>
        Promise.all([
          observe(facts, checks),
          Promise.all(gauges.map((gauge) => readGauge(gauge, facts))),
          readSettings(facts),
          readFollowed(facts, start),
        ]),
    );
    const cycle: Cycle = { observation, gauges: readings, settings, seconds: elapsed(), answers };
    await this.#inTurn(async () => {
      if (this.#stop.aborted) return;
      const isNews = this.#last !== undefined && !agree(observation.results, this.#results);
      this.#last = cycle;
      this.#audience.read(reading);
      // A check may have seen a change that came after the reading, and the history must have that change first.
      if (isNews && !observation.results.some(({ blind }) => blind)) this.#audience.read(await this.#readAgain(cycle));
      if (this.#newsAt > start) await this.#pass(cycle, { always: true });
      else this.#show(cycle);
      if (this.#missed) await this.#pass(cycle, {});
      this.#missed = false;
    });
  }

  pass(urgent: boolean): Promise<Found> {
    return this.#inTurn(async () => {
      if (this.#last) return this.#pass(this.#last, { urgent });
      this.#missed ||= urgent;
      return 'nothing';
    });
  }

  async #pass(cycle: Cycle, { urgent = false, always = false }): Promise<Found> {
    const start = performance.now();
    const machine = betweenCycles(this.#context.machine, cycle.answers);
    const [now, reading] = await withFacts({ ...this.#context, machine }, this.#apart(), (facts) =>
      Promise.all([observe(facts, reacting), readFollowed(facts, start)]),
    );
    const full = cycle.observation.results;
    const isAsBefore = agree(now.results, full) && !(urgent && hasNewDoubt(now.results, full));
    const then = isAsBefore ? now.results : await (cycle.quiet ??= this.#quietly(cycle));
    if (this.#stop.aborted) return 'nothing';

    const changed = this.#audience.read(reading);
    const merged = merge(full, then, now.results, (check) => this.#audience.shown(check));
    const isNews = !agree(merged, this.#results);
    if (isNews || (urgent && changed && hasNewDoubt(now.results, then))) this.#audience.wantCycle();
    if (!isNews && !always) return changed ? 'changes' : 'nothing';

    // What only the cycle saw has not been seen again, so this must not be what confirms it.
    const results = merged.map((result) => {
      const seen = now.results.find(({ id }) => id === result.id)?.problems.map(({ subject }) => subject) ?? [];
      const standing = [...seen, ...this.#audience.shown(result.id)];
      return { ...result, problems: result.problems.filter(({ subject }) => standing.includes(subject)) };
    });
    this.#show({ ...cycle, observation: { ...now, results } });
    this.#results = merged;
    if (isNews) this.#newsAt = performance.now();
    return 'findings';
  }

  #show(look: Look): void {
    this.#results = look.observation.results;
    this.#audience.show(look);
  }

  #readAgain({ answers }: Cycle): Promise<Reading> {
    const [start, machine] = [performance.now(), betweenCycles(this.#context.machine, answers)];
    return withFacts({ ...this.#context, machine }, this.#apart(), (facts) => readFollowed(facts, start));
  }

  #quietly({ answers }: Cycle): Promise<CheckResult[]> {
    const machine = betweenCycles(asAnswered(this.#context.machine, answers), answers);
    return withFacts({ ...this.#context, machine }, this.#apart(), (facts) =>
      Promise.all(reacting.map((check) => runCheck(check, facts))),
    );
  }

  /** A pass leaves no trace in what the cycles remember. */
  #apart(): { memory: Memory; stop: AbortSignal } {
    return { memory: new Map(this.#memory), stop: this.#stop };
  }
}
