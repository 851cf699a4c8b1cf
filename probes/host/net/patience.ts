import { setMaxListeners } from 'node:events';

const TICK_MS = 20;
const TIMEOUT = new Error('timeout');

export interface Wait {
  /** Aborts when the time is up, the wait is over or the cycle ends. */
  signal: AbortSignal;
  seconds(): number;
  /** Allows this many seconds in all. */
  extend(limit: number): void;
}

/**
 * Runs `work` against a clock that stands still while the agent is busy or throttled, so that the agent's own delay is
 * never blamed on the other end.
 */
export async function patiently<T>(seconds: number, cycle: AbortSignal, work: (wait: Wait) => Promise<T>): Promise<T> {
  cycle.throwIfAborted();
  const over = new AbortController();
  setMaxListeners(0, over.signal);
  const end = (): void => over.abort(TIMEOUT);
  let [limit, counted, last] = [seconds, 0, performance.now()];
  const elapsed = (): number => (counted + Math.min(performance.now() - last, 2 * TICK_MS)) / 1000;
  const timer = setInterval(() => {
    [counted, last] = [elapsed() * 1000, performance.now()];
    if (counted >= limit * 1000) end();
  }, TICK_MS);
  cycle.addEventListener('abort', end);
  try {
    return await work({ signal: over.signal, seconds: elapsed, extend: (more) => (limit = more) });
  } finally {
    clearInterval(timer);
    cycle.removeEventListener('abort', end);
    end();
  }
}
