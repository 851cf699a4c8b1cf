import { setTimeout as sleep } from 'node:timers/promises';
import { stopwatch } from '../../probes/host/io/clock.ts';

const JITTER = 0.1;
const MAX_FIRST_WAIT_SECONDS = 1;

/** Cuts a wait short. Rung while nobody waits, it cuts the next one short. */
export class Bell {
  #rung = new AbortController();

  readonly ring = (): void => this.#rung.abort();

  /** Resolves to false once `stop` has aborted. */
  async wait(seconds: number, stop: AbortSignal): Promise<boolean> {
    stop.addEventListener('abort', this.ring);
    if (!stop.aborted) await sleep(seconds * 1000, undefined, { signal: this.#rung.signal }).catch(() => undefined);
    stop.removeEventListener('abort', this.ring);
    this.#rung = new AbortController();
    return !stop.aborted;
  }
}

/** An amount that is spent, and grows back at a steady rate. It may be overdrawn. */
export class Allowance {
  readonly #most: number;
  readonly #perSecond: number;
  #left: number;
  #since = stopwatch();

  constructor(most: number, perSecond: number) {
    this.#most = most;
    this.#perSecond = perSecond;
    this.#left = most;
  }

  secondsUntil(amount: number): number {
    return Math.max(0, (amount - this.#now()) / this.#perSecond);
  }

  spend(amount: number): void {
    this.#left = this.#now() - amount;
    this.#since = stopwatch();
  }

  #now(): number {
    return Math.min(this.#most, this.#left + this.#since() * this.#perSecond);
  }
}

/**
 * Runs `cycle` until `stop`, never two at once, timed by a clock that does not jump. `bell` starts the next one early.
 * Jitter only shortens a wait, so agents drift apart while a fault still shows within one interval plus a cycle.
 */
export async function repeat(
  intervalSeconds: number,
  stop: AbortSignal,
  cycle: () => Promise<void>,
  bell = new Bell(),
): Promise<void> {
  let wait = Math.random() * Math.min(MAX_FIRST_WAIT_SECONDS, intervalSeconds * JITTER);
  while (await bell.wait(wait, stop)) {
    const elapsed = stopwatch();
    await cycle();
    // Even when cycles overrun, the node gets a rest between them.
    wait = Math.max(intervalSeconds * (1 - JITTER * Math.random()) - elapsed(), intervalSeconds * JITTER);
  }
}
