import { messageOf } from '../errors.ts';
import { defineFact } from '../facts.ts';
import { packetModel } from '../node/packet-model.ts';
import { podNetwork } from '../node/pods/network.ts';
import type { Model } from '../packet/model.ts';
import { withAssumedPods } from './assumed-pods.ts';
import { confirm } from './confirm.ts';
import { expectations } from './expected.ts';
import { type Choices, type Failure, isOptional, type Judgement, topologyOf } from './flow.ts';
import { judge } from './judge.ts';
import { neededFlows } from './needed/all.ts';
import { withoutUnserved } from './needed/outside-flows.ts';
import { ownerOf } from './remedy/owners/owner-of.ts';
import type { Ground } from './remedy/search.ts';
import { surroundings, traceablePods } from './surroundings.ts';

/** An optional flow that cannot be traced, as on an older snapshot, must not cost the others. */
function orUnknown([flow]: Choices, judged: Promise<Judgement | undefined>): Promise<Judgement | undefined> {
  return judged.then(
    (it) => it && withoutUnserved(it),
    (error: unknown) => {
      if (!flow || !isOptional(flow)) throw error;
      return { flow, status: 'unknown', unknown: messageOf(error), failures: [], crossings: [] };
    },
  );
}

/** A rule that is meant to stop an optional flow does so in every cycle, and is not worth a second reading each time. */
const needsConfirming = ({ flow, cause }: Failure): boolean =>
  !isOptional(flow) || (cause.kind !== 'rule' && cause.kind !== 'policy');

/** How each needed flow fares, and the reading of the node on which its failures were confirmed. */
export const judgedFlows = defineFact(async (host, facts): Promise<{ ground: Ground; judgements: Judgement[] }> => {
  const { flows } = await facts.get(neededFlows);
  const [whole, families, live] = await Promise.all([
    facts.get(podNetwork),
    facts.get(surroundings),
    facts.get(packetModel),
  ]);
  const topology = { ...topologyOf({ ...whole, pods: traceablePods(whole) }), expected: await expectations(facts) };
  const withPods = (model: Model): Promise<Model> => withAssumedPods(model, topology.network.pods);

  const first = await withPods(live);
  const seen = await Promise.all(
    flows.map(async (choices) => ({ choices, judged: await orUnknown(choices, judge(first, topology, choices)) })),
  );
  const doubted = seen.some(({ judged }) => judged?.failures.some(needsConfirming));
  const model = doubted ? await withPods(await live.again()) : first;
  const confirmed = await Promise.all(
    seen.map(async ({ choices, judged }) =>
      judged?.failures.length ? orUnknown(choices, confirm(model, topology, choices, judged)) : judged,
    ),
  );
  return {
    ground: { model, topology, families, ownerOf: (site) => ownerOf(host, site) },
    judgements: confirmed.filter((judgement) => judgement !== undefined),
  };
});

export const isDecided = ({ status }: Judgement): boolean => status !== 'unknown';
