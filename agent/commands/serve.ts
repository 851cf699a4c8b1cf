import { once } from 'node:events';
import type { Memory } from '../../probes/facts.ts';
import { stopwatch } from '../../probes/host/io/clock.ts';
import { readGauge } from '../../probes/inspect.ts';
import { checks, gauges } from '../../probes/registry.ts';
import { assemble } from '../assemble.ts';
import { openContext } from '../context.ts';
import { observe, sampleCounters, withFacts } from '../cycle.ts';
import { Ledger } from '../ledger.ts';
import type { Options } from '../options.ts';
import { Board } from '../serve/board.ts';
import { garbageCollector } from '../serve/garbage.ts';
import { startHttp } from '../serve/http.ts';
import { Log } from '../serve/log.ts';
import { Publisher } from '../serve/publisher.ts';
import { repeat } from '../serve/schedule.ts';
import { version } from '../version.ts';

export async function serve(options: Options): Promise<number> {
  const stopper = new AbortController();
  const stop = stopper.signal;
  const stopped = once(stop, 'abort');
  for (const signal of ['SIGTERM', 'SIGINT']) process.on(signal, () => stopper.abort(signal));

  const context = await openContext(options);
  const live = context.api !== undefined;
  const log = new Log();
  const board = new Board(options.interval);
  const refreshHttp = await startHttp(options, board, log);
  const publisher = context.api && !options.observeOnly ? new Publisher(context.api) : undefined;
  const ledger = new Ledger(options.silences, live, Math.min(options.interval, 30) / 2);
  const collectGarbage = garbageCollector();
  const remembered: Memory = new Map();
  log.write.info({ version, intervalSeconds: options.interval, observeOnly: !publisher }, 'started');

  async function cycle(): Promise<void> {
    const elapsed = stopwatch();
    // Live, the last cycle is the counters' earlier sample. A snapshot holds its own.
    const memory = live ? remembered : await sampleCounters(context);
    const [observation, readings] = await withFacts(context, { memory, stop }, (facts) =>
      Promise.all([observe(facts, checks), Promise.all(gauges.map((gauge) => readGauge(gauge, facts)))]),
    );
    if (stop.aborted) return;
    const { report, changes, unconfirmed } = assemble(observation, ledger);
    // After a restart, a lasting fault that only a probe shows must not flip the condition for one interval.
    const premature = unconfirmed && !board.report && report.status === 'ok';
    board.post({ report, results: observation.results, gauges: readings, finishedAt: Date.now(), seconds: elapsed() });
    log.cycle(report, changes);

    collectGarbage();
    await refreshHttp();
    if (!publisher || report.notice !== undefined) return;
    publisher.note(changes);
    if (premature) return;
    await log.attempt('writing the Node condition', () => publisher.writeCondition(report));
    await log.attempt('writing Events', () => publisher.writeEvents(report.node));
  }

  await Promise.race([stopped, repeat(options.interval, stop, () => log.attempt('the cycle', cycle))]);
  log.write.info({ signal: String(stop.reason) }, 'stopping');
  await log.close();
  return 0;
}
