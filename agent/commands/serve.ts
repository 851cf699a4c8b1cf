import { once } from 'node:events';
import { messageOf } from '../../probes/errors.ts';
import { type Notification, watchNetwork } from '../../probes/host/net/netlink-watch.ts';
import { assemble } from '../assemble.ts';
import { openContext } from '../context.ts';
import { ChangeFinder } from '../history/changes.ts';
import { Ledger } from '../ledger.ts';
import type { Options } from '../options.ts';
import { type Found, Pacer } from '../react/pacer.ts';
import { type Audience, Passes } from '../react/passes.ts';
import { type Report, timestamp } from '../report.ts';
import { Board } from '../serve/board.ts';
import { garbageCollector } from '../serve/garbage.ts';
import { startHttp } from '../serve/http.ts';
import { Log } from '../serve/log.ts';
import { Publisher } from '../serve/publisher.ts';
import { Allowance, Bell, repeat } from '../serve/schedule.ts';
import { version } from '../version.ts';

/** A fault that comes and goes must not make the agent probe, and ask the API server, without pause. */
const [EARLY_CYCLES, SECONDS_PER_EARLY_CYCLE] = [4, 30];

export async function serve(options: Options): Promise<number> {
  const stopper = new AbortController();
  const stop = stopper.signal;
  const stopped = once(stop, 'abort');
  for (const signal of ['SIGTERM', 'SIGINT']) process.on(signal, () => stopper.abort(signal));

  const context = await openContext(options);
  const live = context.api !== undefined;
  const log = new Log();
  const board = new Board(options.interval);
  const { history } = board;
  const refreshHttp = await startHttp(options, board, log);
  const publisher = context.api && !options.observeOnly ? new Publisher(context.api) : undefined;
  const ledger = new Ledger(options.silences, live, Math.min(options.interval, 30) / 2);
  const collectGarbage = garbageCollector();
  const finder = new ChangeFinder();
  const bell = new Bell();
  const earlyCycles = new Allowance(EARLY_CYCLES, 1 / SECONDS_PER_EARLY_CYCLE);
  let toPublish: Report | undefined;
  log.write.info({ version, intervalSeconds: options.interval, observeOnly: !publisher }, 'started');

  const audience: Audience = {
    read(reading) {
      const changes = finder.compare(reading);
      history.noteChanges(changes);
      log.changes(changes);
      return changes.length > 0;
    },
    show({ observation, gauges, settings, seconds }) {
      const { changes, unconfirmed, ...assembled } = assemble(observation, ledger);
      const report = history.noteFindings(assembled.report, changes, timestamp(Date.now()));
      history.settings = { schemaVersion: 1, node: report.node, sections: settings };
      // After a restart, a lasting fault that only a probe shows must not flip the condition for one interval.
      const premature = unconfirmed && !board.report && report.status === 'ok';
      board.post({ report, results: observation.results, gauges, finishedAt: Date.now(), seconds });
      log.cycle(report, changes);
      if (report.notice === undefined) publisher?.note(changes);
      toPublish = premature || report.notice !== undefined ? undefined : report;
    },
    shown: (check) => board.report?.findings.filter((it) => it.check === check).map((it) => it.subject) ?? [],
    wantCycle() {
      if (earlyCycles.secondsUntil(1) > 0) return;
      earlyCycles.spend(1);
      bell.ring();
    },
  };
  const passes = new Passes(context, audience, stop);

  async function cycle(): Promise<void> {
    await passes.cycle();
    if (stop.aborted) return;
    collectGarbage();
    await refreshHttp();
    const report = toPublish;
    if (!publisher || !report) return;
    await log.attempt('writing the Node condition', () => publisher.writeCondition(report));
    await log.attempt('writing Events', () => publisher.writeEvents(report.node));
  }

  function react(): void {
    const pacer = new Pacer();
    const hear = (notification: Notification): void => {
      finder.hear(notification);
      pacer.ask(notification.routine ? 'routine' : 'urgent');
    };
    const giveUp = (error: unknown): void => {
      if (stop.aborted) return;
      history.notice = `changes may be seen only at the interval: ${messageOf(error)}`;
      log.write.warn({ reason: messageOf(error) }, 'changes may be seen only at the interval');
    };
    const pass = async (urgent: boolean): Promise<Found> => {
      let found: Found = 'nothing';
      await log.attempt('the pass after a change', async () => {
        found = await passes.pass(urgent);
      });
      collectGarbage();
      return found;
    };
    const watches = [watchNetwork('netfilter', { signal: stop }, hear), watchNetwork('route', { signal: stop }, hear)];
    Promise.all([...watches, pacer.run(stop, pass)]).catch(giveUp);
  }

  if (live) react();
  await Promise.race([stopped, repeat(options.interval, stop, () => log.attempt('the cycle', cycle), bell)]);
  log.write.info({ signal: String(stop.reason) }, 'stopping');
  await log.close();
  return 0;
}
