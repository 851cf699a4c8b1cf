import type { Facts } from '../../facts.ts';
import type { Flow } from '../flow.ts';
import { follow } from '../follow.ts';
import { isDecided, judgedFlows } from '../judged.ts';
import { type RemediedBlockage, unblock } from './unblock.ts';

/** Returns what stops one more flow on this node. A rule's remedy opens that flow, and breaks none that is needed. */
export async function remedyFlow(facts: Facts, flow: Flow): Promise<RemediedBlockage[]> {
  const { ground, judgements } = await facts.get(judgedFlows);
  const judged = await follow(ground.model, ground.topology, flow);
  const spared = judgements.filter((it) => isDecided(it) && it.failures.length === 0);
  const { blockages } = await unblock(ground, [judged, ...spared]);
  return blockages.filter(({ failures }) => failures.some((it) => it.flow === flow));
}
