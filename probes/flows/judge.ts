import type { Model } from '../packet/model.ts';
import type { Choices, Judgement, Topology } from './flow.ts';
import { follow } from './follow.ts';

/** How many pods a flow must fail for, before the fault is taken to be every pod's. */
const FAILING_PODS = 3;

/**
 * Judges a flow with the first pod that NetworkPolicy lets through. It reads nothing but the model, which may be live,
 * recorded or edited. Returns `undefined` when all of the pods have gone.
 */
export async function judge(model: Model, topology: Topology, choices: Choices): Promise<Judgement | undefined> {
  const links = await model.links();
  // A pod that has gone since it was listed took its link along.
  const exists = (name?: string): boolean => name === undefined || links.some((link) => link.name === name);
  const present = choices.filter(({ from, to }) =>
    [from.device, from.bridgePort, to.device, to.bridgePort].every(exists),
  );
  const tried: Judgement[] = [];
  for (const flow of present) {
    const judgement = await follow(model, topology, flow);
    tried.push(judgement);
    const failed = tried.filter(({ status }) => status === 'fails');
    const [first] = failed;
    if (judgement.status === 'passes' && first)
      return { ...first, status: 'mixed', failures: first.failures.map((it) => ({ ...it, partial: true })) };
    if (!['policy', 'fails'].includes(judgement.status) || failed.length === FAILING_PODS) return first ?? judgement;
  }
  return tried.find(({ status }) => status === 'fails') ?? tried[0];
}
