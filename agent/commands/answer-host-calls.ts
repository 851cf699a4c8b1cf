import { openContext } from '../context.ts';
import type { Options } from '../options.ts';
import { answerCalls } from '../why/remote.ts';

/** A broken `kubectl exec` does not always close standard input, and the process must not stay in the agent's pod. */
const LIFETIME_SECONDS = 120;

/** What `nodenet why` runs in another node's agent. */
export async function answerHostCalls(options: Options): Promise<number> {
  const { machine, settings } = await openContext(options);
  const signal = AbortSignal.timeout(LIFETIME_SECONDS * 1000);
  await Promise.race([
    answerCalls(machine.open(signal), settings, process.stdin, process.stdout),
    new Promise((resolve) => signal.addEventListener('abort', resolve)),
  ]);
  return 0;
}
