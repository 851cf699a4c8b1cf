import { setTimeout as sleep } from 'node:timers/promises';
import { stopwatch } from '../../probes/host/io/clock.ts';

const JITTER = 0.1;
const MAX_FIRST_WAIT_SECONDS = 1;

/**
 * Runs `cycle` until `stop`, never two at once, timed by a clock that does not jump.
 * Jitter only shortens a wait, so agents drift apart while a fault still shows within one interval plus a cycle.
 */
export async function repeat(intervalSeconds: number, stop: AbortSignal, cycle: () => Promise<void>): Promise<void> {
  const pause = (seconds: number): Promise<boolean> => sleep(seconds * 1000, true, { signal: stop }).catch(() => false);
  let wait = Math.random() * Math.min(MAX_FIRST_WAIT_SECONDS, intervalSeconds * JITTER);
  while (await pause(wait)) {
    const elapsed = stopwatch();
    await cycle();
    // Even when cycles overrun, the node gets a rest between them.
    wait = Math.max(intervalSeconds * (1 - JITTER * Math.random()) - elapsed(), intervalSeconds * JITTER);
  }
}
