import { defineFact } from '../facts.ts';
import {
  type Blockage,
  type Failure,
  type FlowCause,
  type FlowKind,
  type FlowResult,
  isOptional,
  type Judgement,
} from './flow.ts';
import { TIMEOUT } from './follow.ts';
import { isDecided, judgedFlows } from './judged.ts';
import { type NeededFlows, neededFlows } from './needed/all.ts';
import { overruledByProbes } from './probed/overrule.ts';
import { type RemediedBlockage, unblock } from './remedy/unblock.ts';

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
export const tracedFlows = defineFact(async (_, facts): Promise<TracedFlows> => {
  const [{ limits, gaps }, { ground, judgements: judged }] = await Promise.all([
    facts.get(neededFlows),
    facts.get(judgedFlows),
  ]);
  const judgements = await overruledByProbes(facts, judged);
  const subjectsOf = (all: Judgement[]): string[] => all.flatMap((it) => it.failures.map(({ cause }) => cause.subject));
  // The search for remedies traces the model again, and so meets these causes again.
  const believed = new Set(subjectsOf(judgements));
  const disproved = new Set(subjectsOf(judged).filter((subject) => !believed.has(subject)));
  // A cause is described by its first failure, which should be one that matters.
  const vitalFirst = judgements.toSorted((a, b) => Number(isOptional(a.flow)) - Number(isOptional(b.flow)));
  const unblocked = await unblock(ground, vitalFirst.filter(isDecided));
  const fixed = (judgement: Judgement): Judgement => unblocked.finally.get(judgement.flow) ?? judgement;
  const blockages = unblocked.blockages
    .filter(({ cause }) => !disproved.has(cause.subject))
    .map((it) => ({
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
