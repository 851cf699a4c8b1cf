import type { Check } from '../../probes/check.ts';
import { BadInput, messageOf } from '../../probes/errors.ts';
import { withoutTraffic } from '../../probes/host/quiet.ts';
import { checks, preflight } from '../../probes/registry.ts';
import { assemble } from '../assemble.ts';
import { type Context, openContext, openSnapshot } from '../context.ts';
import { observe, sampleCounters, withFacts } from '../cycle.ts';
import { Ledger } from '../ledger.ts';
import type { Options } from '../options.ts';
import { printReport } from '../render/print-report.ts';
import type { Report } from '../report.ts';
import { selection } from '../selection.ts';
import { print } from '../terminal.ts';

type Judge = (context: Context) => Promise<Report>;

async function reportOn(context: Context, chosen: Check[], options: Options): Promise<Report> {
  const memory = options.preflight ? undefined : await sampleCounters(context);
  const observation = await withFacts(context, { memory }, (facts) => observe(facts, chosen));
  return assemble(observation, new Ledger(options.silences)).report;
}

function asNode(options: Options): Judge {
  if (options.like !== undefined) throw new BadInput('--like needs --preflight');
  const wanted = selection(options.only);
  const chosen = checks.filter(({ id }) => wanted(id));
  return (context) => reportOn(context, chosen, options);
}

async function asFutureNode(options: Options): Promise<Judge> {
  const { like, from, only } = options;
  if (from !== undefined || only !== undefined)
    throw new BadInput('--preflight judges the whole of this machine, so it takes neither --from nor --only');
  const { describePlan, planLike, preflightChecks, usualPlan } = preflight;
  const plan =
    like === undefined
      ? usualPlan
      : await withFacts(await openSnapshot(like), {}, planLike).catch((cause: unknown) => {
          throw new BadInput(`--like ${like} does not show a working node: ${messageOf(cause)}`, { cause });
        });
  return async (context) => {
    const quiet = { ...context, machine: withoutTraffic(context.machine, 'the machine has not joined yet') };
    return { ...(await reportOn(quiet, preflightChecks(plan), options)), flows: undefined, notice: describePlan(plan) };
  };
}

export async function check(options: Options): Promise<number> {
  const judge = options.preflight ? await asFutureNode(options) : asNode(options);
  const context = await openContext(options);
  if (options.withRules.length === 0) return printReport(await judge(context), options);

  const { loadedText, supposeRules } = await import('../with-rules.ts');
  const ending = new AbortController();
  try {
    const { machine, loaded } = await supposeRules(context.machine, options.withRules, ending.signal);
    const report = await judge({ ...context, machine });
    if (options.output !== 'json') print(loadedText(loaded));
    return printReport({ ...report, loaded }, options);
  } finally {
    ending.abort();
  }
}
