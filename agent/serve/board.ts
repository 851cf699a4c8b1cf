import { stopwatch } from '../../probes/host/io/clock.ts';
import { DEADLINE_SECONDS } from '../cycle.ts';
import { History } from '../history/history.ts';
import type { Report } from '../report.ts';
import { type FinishedCycle, metricsOf } from './metrics.ts';

const STUCK_AFTER_STALE_PERIODS = 3;

/** The last finished cycle, which is all that HTTP answers from. */
export class Board {
  readonly history = new History();
  readonly #interval: number;
  readonly #startAge: typeof stopwatch;
  #age: () => number;
  #cycle: FinishedCycle | undefined;
  #metrics: Promise<Buffer> | undefined;

  constructor(intervalSeconds: number, startAge = stopwatch) {
    this.#interval = intervalSeconds;
    this.#startAge = startAge;
    this.#age = startAge();
  }

  post(cycle: FinishedCycle): void {
    this.#age = this.#startAge();
    this.#show(cycle);
  }

  /** Even a cycle that fails in every check finishes by its deadline, so only a stuck agent gets here. */
  get stuck(): boolean {
    return this.#age() > STUCK_AFTER_STALE_PERIODS * this.#staleAfter;
  }

  get report(): Report | undefined {
    return this.#current()?.report;
  }

  metrics(): Promise<Buffer> {
    const cycle = this.#current();
    this.#metrics ??= metricsOf(this.#interval, cycle)
      .metrics()
      .then((text) => Buffer.from(text));
    return this.#metrics;
  }

  get #staleAfter(): number {
    return 2 * this.#interval + DEADLINE_SECONDS;
  }

  #show(cycle: FinishedCycle): void {
    this.#cycle = cycle;
    this.#metrics = undefined;
  }

  #current(): FinishedCycle | undefined {
    if (this.#cycle && !this.#cycle.report.stale && this.#age() > this.#staleAfter) {
      const { report } = this.#cycle;
      this.#show({
        ...this.#cycle,
        report: { ...report, stale: true, status: report.status === 'ok' ? 'unknown' : report.status },
      });
    }
    return this.#cycle;
  }
}
