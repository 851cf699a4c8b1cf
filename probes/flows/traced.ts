import { defineFact } from '../facts.ts';
import { packetModel } from '../node/packet-model.ts';
import { podNetwork } from '../node/pods/network.ts';
import type { Model } from '../packet/model.ts';
import { withAssumedPods } from './assumed-pods.ts';
import { confirm } from './confirm.ts';
import {
  type Blockage,
  type Failure,
  type FlowCause,
  type FlowKind,
  type FlowResult,
  type Judgement,
  topologyOf,
} from './flow.ts';
import { TIMEOUT } from './follow.ts';
import { judge } from './judge.ts';
import { type NeededFlows, neededFlows } from './needed/all.ts';
import { ownerOf } from './remedy/owners/owner-of.ts';
import { type RemediedBlockage, unblock } from './remedy/unblock.ts';
import { surroundings, traceablePods } from './surroundings.ts';

export interface TracedFlows extends Omit<NeededFlows, 'flows'> {
  results: FlowResult[];
  /** One for each cause, seen on two readings of the node. */
  blockages: RemediedBlockage[];
}

export function blockagesOf({ blockages }: TracedFlows, kind: FlowCause['kind']): Blockage[] {
  return blockages.filter(({ cause }) => cause.kind === kind);
}

export function flowsOf({ results }: TracedFlows, kind: FlowKind): FlowResult[] {
  return results.filter(({ flow }) => flow.kind === kind);
}

/** Returns a failure for each flow that goes through a tunnel whose outer packets this cause stops. */
function carriedFailures(
  { failures }: Blockage,
  judgements: Judgement[],
  fixed: (judgement: Judgement) => Judgement,
): Failure[] {
  const outer = failures.find(({ flow }) => flow.tunnel !== undefined);
  if (!outer) return [];
  const { tunnel } = outer.flow;
  // Each peer has two outer flows, and the loss of either is enough.
  const somePeers =
    failures.filter(({ flow }) => flow.tunnel === tunnel).length * 2 <
    judgements.filter(({ flow }) => flow.tunnel === tunnel).length;
  return judgements.flatMap((judgement): Failure[] => {
    const { flow, crossings } = fixed(judgement);
    const crossing = crossings.filter((devices) => devices.includes(tunnel));
    if (crossing.length === 0 || failures.some((it) => it.flow === flow)) return [];
    const partial = somePeers || crossing.length < crossings.length;
    return [{ ...outer, flow, error: TIMEOUT, partial, waiting: outer.waiting || judgement.status === 'fails' }];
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
  const topology = topologyOf({ ...whole, pods: traceablePods(whole) });
  const withPods = (model: Model): Promise<Model> => withAssumedPods(model, topology.network.pods);

  const first = await withPods(live);
  const seen = await Promise.all(
    flows.map(async (choices) => ({ choices, judged: await judge(first, topology, choices) })),
  );
  const fresh = seen.some(({ judged }) => judged?.failures.length) ? await withPods(await live.again()) : first;
  const confirmed = await Promise.all(
    seen.map(async ({ choices, judged }) =>
      judged?.failures.length ? confirm(fresh, topology, choices, judged) : judged,
    ),
  );
  const judgements = confirmed.filter((judgement) => judgement !== undefined);

  const failed = judgements.filter(({ failures }) => failures.length > 0);
  const unblocked = await unblock(fresh, topology, failed, { families, ownerOf: (site) => ownerOf(host, site) });
  const fixed = (judgement: Judgement): Judgement => unblocked.finally.get(judgement.flow) ?? judgement;
  const blockages = unblocked.blockages.map((it) => ({
    ...it,
    failures: [...it.failures, ...carriedFailures(it, judgements, fixed)],
  }));
  const failures = blockages.flatMap((it) => it.failures);
  const results = judgements.map((judgement): FlowResult => {
    const { flow, status } = judgement;
    const carried = status === 'passes' ? failures.find((it) => it.flow === flow) : undefined;
    return {
      flow,
      status: carried ? (carried.partial ? 'mixed' : 'fails') : status,
      unknown: judgement.unknown ?? fixed(judgement).unknown,
    };
  });
  return { results, blockages, limits, gaps };
});
