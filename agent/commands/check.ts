import { checks } from '../../probes/registry.ts';
import { assemble } from '../assemble.ts';
import { openContext } from '../context.ts';
import { observe, sampleCounters, withFacts } from '../cycle.ts';
import { Ledger } from '../ledger.ts';
import type { Options } from '../options.ts';
import { printReport } from '../render/print-report.ts';
import { selection } from '../selection.ts';

export async function check(options: Options): Promise<number> {
  const wanted = selection(options.only);
  const context = await openContext(options);
  const memory = await sampleCounters(context);
  const observation = await withFacts(context, { memory }, (facts) =>
    observe(
      facts,
      checks.filter(({ id }) => wanted(id)),
    ),
  );
  return printReport(assemble(observation, new Ledger(options.silences)).report, options);
}
