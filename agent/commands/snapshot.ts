import { readAlwaysRecorded } from '../../probes/always-recorded.ts';
import { BadInput } from '../../probes/errors.ts';
import { type Recording, recordingMachine } from '../../probes/host/recording.ts';
import { readGauge } from '../../probes/inspect.ts';
import { checks, gauges, outlines } from '../../probes/registry.ts';
import { assemble } from '../assemble.ts';
import { tally } from '../check-summary.ts';
import { openContext } from '../context.ts';
import { observe, sampleCounters, withFacts } from '../cycle.ts';
import { Ledger } from '../ledger.ts';
import type { Options } from '../options.ts';
import { writeSnapshot } from '../snapshot-file.ts';
import { printable } from '../terminal.ts';

export async function snapshot(file: string, options: Options): Promise<number> {
  if (file === '-' && process.stdout.isTTY) {
    throw new BadInput('a snapshot is binary: redirect it to a file, and run `kubectl exec` without -t');
  }
  const live = await openContext(options, true);
  const recording: Recording = { baseline: {}, main: {} };
  const context = { ...live, machine: recordingMachine(live.machine, recording) };

  const observation = await withFacts(context, { memory: await sampleCounters(context) }, async (facts, host) => {
    const seen = await observe(facts, checks);
    // Also ask for all that the other commands will want from the replay.
    await Promise.allSettled([
      readAlwaysRecorded(host, facts),
      ...gauges.map((it) => readGauge(it, facts)),
      ...outlines.map((it) => it.lines(facts)),
    ]);
    return seen;
  });
  await writeSnapshot(file, { settings: context.settings, recording });

  const { report } = assemble(observation, new Ledger(options.silences));
  const place = file === '-' ? 'standard output' : file;
  console.error(printable(`Saved ${report.node} to ${place}. It is ${report.status}; ${tally(report)}.`));
  return 0;
}
