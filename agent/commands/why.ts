import { BadInput } from '../../probes/errors.ts';
import { clock } from '../../probes/node/basics.ts';
import type { Options } from '../options.ts';
import { print, toJson } from '../terminal.ts';
import { type ClusterView, openCluster } from '../why/cluster-view.ts';
import { serversOf } from '../why/endpoints.ts';
import { parseDestination, parseSource } from '../why/ends.ts';
import { follow } from '../why/follow.ts';
import { policyJudge, withIntent } from '../why/intent.ts';
import { merged, type Outcome } from '../why/outcome.ts';
import type { Origin, Plan, Protocol } from '../why/plan.ts';
import { withProbe } from '../why/probe.ts';
import { whyReport } from '../why/report.ts';
import { notRunning, originOf, planOf } from '../why/resolve.ts';
import { withTargetPort } from '../why/target-port.ts';
import { whyText } from '../why/text.ts';

const exitCodes = { works: 0, fails: 1, mixed: 1, unknown: 2 };

function typedProtocol({ proto, given }: Options): Protocol | undefined {
  const name = proto.toLowerCase();
  if (name !== 'tcp' && name !== 'udp') throw new BadInput(`--proto must be tcp or udp, not ${JSON.stringify(proto)}`);
  return given.includes('proto') ? name : undefined;
}

async function outcomeOf(view: ClusterView, origin: Origin, plan: Plan, probe: boolean): Promise<Outcome> {
  if (origin.pod?.idle) return { ...merged([]), verdict: 'fails', causes: [notRunning(view, origin.pod)] };
  if (probe && origin.node === undefined)
    throw new BadInput(`--probe sends from a pod or a node, and ${origin.label} is neither`);
  const servers = serversOf(view, plan);
  const judge = policyJudge(view, origin, plan, servers);
  const traced = await withTargetPort(view, plan, await follow(view, origin, plan, servers));
  const outcome = await withIntent(traced, judge);
  if (probe) return withProbe(view, origin, plan, outcome);
  if (outcome.verdict !== 'unknown' || !outcome.clear) return outcome;
  const canProbe = origin.node !== undefined && !view.recorded;
  const note = `Nothing that was seen stops it.${canProbe ? ' --probe tries a real connection.' : ''}`;
  return { ...outcome, notes: [note, ...outcome.notes] };
}

export async function why(fromText: string, toText: string, options: Options): Promise<number> {
  const [from, to, protocol] = [parseSource(fromText), parseDestination(toText), typedProtocol(options)];
  if (options.probe && options.snapshots.length > 0)
    throw new BadInput('--probe needs a running node, so it cannot go with --from');
  const view = await openCluster(options);

  // Both ends are looked up at once, and the source's agent starts meanwhile.
  const finding = originOf(view, from);
  const planning = planOf({ view, origin: finding, protocol }, to);
  planning.catch(() => undefined);
  const origin = await finding;
  const home = origin.node === undefined ? undefined : view.nodes.reach(origin.node);
  const plan = await planning;

  const outcome = await outcomeOf(view, origin, plan, options.probe);
  const node = view.recorded ? await home : undefined;
  const then = node instanceof Error ? undefined : await node?.facts.ifKnown(clock);
  const report = whyReport(outcome, origin, plan, then?.now ?? Date.now());
  print(options.output === 'json' ? toJson(report) : whyText(report));
  return exitCodes[report.verdict];
}
