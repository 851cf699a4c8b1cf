import { familyOf } from '../address.ts';
import { podNetwork } from '../node/pods/network.ts';
import { defineFact } from '../facts.ts';
import { packetModel } from '../node/packet-model.ts';
import type { Model } from '../packet/model.ts';
import { ruleLabel } from '../packet/rule.ts';
import { withAssumedPods } from './assumed-pods.ts';
import type { Blockage, Failure, FlowCause, FlowKind, FlowResult } from './flow.ts';
import { follow, type Outcome, TIMEOUT } from './follow.ts';
import type { Choices } from './needed/pod-flows.ts';
import { rangeFinder } from '../range-finder.ts';
import { limitedOpening } from './reachable-rules.ts';
import { type MendedBlockage, type Scene, unblock } from './remedy/unblock.ts';
import { type NeededFlows, neededFlows } from './needed/all.ts';
import { surroundings, traceablePods } from './surroundings.ts';

/** How many pods a flow must fail for, before the fault is taken to be every pod's. */
const WITNESSES = 3;

export interface TracedFlows extends Omit<NeededFlows, 'flows'> {
  results: FlowResult[];
  /** One for each cause, seen on two readings of the node. */
  blockages: MendedBlockage[];
}

export function blockagesOf({ blockages }: TracedFlows, kind: FlowCause['kind']): Blockage[] {
  return blockages.filter(({ cause }) => cause.kind === kind);
}

export function flowsOf({ results }: TracedFlows, kind: FlowKind): FlowResult[] {
  return results.filter(({ flow }) => flow.kind === kind);
}

const undecided = (outcome: Outcome, unknown: string): Outcome => ({
  ...outcome,
  status: 'unknown',
  unknown,
  stops: [],
});

/** With the first pod that NetworkPolicy lets through. */
async function choose(scene: Scene, choices: Choices): Promise<Outcome | undefined> {
  // A pod that has gone since it was listed took its link along.
  const exists = (name?: string): boolean => name === undefined || scene.links.some((link) => link.name === name);
  const tried: Outcome[] = [];
  for (const flow of choices.filter(({ from, to }) =>
    [from.device, from.bridgePort, to.device, to.bridgePort].every(exists),
  )) {
    const outcome = await follow(scene.model, scene, flow);
    tried.push(outcome);
    const failures = tried.filter(({ status }) => status === 'fails');
    const [failure] = failures;
    if (outcome.status === 'passes' && failure) return { ...failure, status: 'mixed' };
    if (!['policy', 'fails'].includes(outcome.status) || failures.length === WITNESSES) return failure ?? outcome;
  }
  return tried.find(({ status }) => status === 'fails') ?? tried[0];
}

/** A port may be closed to a machine picked at random and still open to the one that matters. */
async function doubtGuess(model: Model, outcome: Outcome): Promise<Outcome> {
  const { from, to, port, anySource } = outcome.flow;
  if (!anySource || !outcome.stops.some(({ cause }) => cause.kind === 'rule' || cause.kind === 'policy'))
    return outcome;
  const rule = await limitedOpening(model, familyOf(to.address), port);
  if (!rule) return outcome;
  return undecided(
    outcome,
    `${ruleLabel(rule)} (${rule.text}) admits some sources only, and nothing here names the ${from.name}'s address`,
  );
}

/** Chains are read one by one, so a reading made during a resync can show a fault that never existed. */
async function confirm(fresh: Scene, choices: Choices, first: Outcome): Promise<Outcome | undefined> {
  const second = await choose(fresh, choices);
  if (!second?.stops.length) return second;
  const stops = second.stops.filter(({ cause }) => first.stops.some((stop) => stop.cause.subject === cause.subject));
  return stops.length > 0
    ? doubtGuess(fresh.model, { ...second, stops })
    : undecided(second, 'the rules changed while they were read');
}

/** What a tunnel carries is lost with its outer packets, however well it fares on the inside. */
function carriedFailures(
  { failures }: Blockage,
  outcomes: Outcome[],
  mended: (outcome: Outcome) => Outcome,
): Failure[] {
  const outer = failures.find(({ flow }) => flow.tunnel !== undefined);
  if (!outer) return [];
  const { tunnel } = outer.flow;
  // Each peer has two outer flows, and the loss of either is enough.
  const somePeers =
    failures.filter(({ flow }) => flow.tunnel === tunnel).length * 2 <
    outcomes.filter(({ flow }) => flow.tunnel === tunnel).length;
  return outcomes.flatMap((outcome): Failure[] => {
    const { flow, crossings } = mended(outcome);
    const crossing = crossings.filter((devices) => devices.includes(tunnel));
    if (crossing.length === 0 || failures.some((it) => it.flow === flow)) return [];
    const partial = somePeers || crossing.length < crossings.length;
    return [{ ...outer, flow, error: TIMEOUT, partial, waiting: outer.waiting || outcome.status === 'fails' }];
  });
}

/** Every flow that the node must carry, walked through its rules and routes. `Absent` on a machine that is not a node. */
export const tracedFlows = defineFact(async (host, facts): Promise<TracedFlows> => {
  const { flows, limits, gaps } = await facts.get(neededFlows);
  const [whole, families, live] = await Promise.all([
    facts.get(podNetwork),
    facts.get(surroundings),
    facts.get(packetModel),
  ]);
  const network = { ...whole, pods: traceablePods(whole) };
  const remoteOf = rangeFinder(network.remotes, ({ subnet }) => subnet);
  const sceneOf = async (reading: Model): Promise<Scene> => {
    const model = await withAssumedPods(reading, network.pods);
    return { host, network, families, remoteOf, model, links: await model.links() };
  };

  const first = await sceneOf(live);
  const seen = await Promise.all(flows.map(async (choices) => ({ choices, outcome: await choose(first, choices) })));
  const fresh = seen.some(({ outcome }) => outcome?.stops.length) ? await sceneOf(await live.again()) : first;
  const confirmed = await Promise.all(
    seen.map(async ({ choices, outcome }) => (outcome?.stops.length ? confirm(fresh, choices, outcome) : outcome)),
  );
  const outcomes = confirmed.filter((outcome) => outcome !== undefined);

  const unblocked = await unblock(
    fresh,
    outcomes.filter(({ stops }) => stops.length > 0),
  );
  const mended = (outcome: Outcome): Outcome => unblocked.finally.get(outcome.flow) ?? outcome;
  const blockages = unblocked.blockages.map((it) => ({
    ...it,
    failures: [...it.failures, ...carriedFailures(it, outcomes, mended)],
  }));
  const failures = blockages.flatMap((it) => it.failures);
  const results = outcomes.map((outcome): FlowResult => {
    const { flow, status } = outcome;
    const carried = status === 'passes' ? failures.find((it) => it.flow === flow) : undefined;
    return {
      flow,
      status: carried ? (carried.partial ? 'mixed' : 'fails') : status,
      unknown: outcome.unknown ?? mended(outcome).unknown,
    };
  });
  return { results, blockages, limits, gaps };
});
