import { familyOf } from '../address.ts';
import type { Model } from '../packet/model.ts';
import { ruleLabel } from '../packet/rule.ts';
import type { Choices, Judgement, Topology } from './flow.ts';
import { judge } from './judge.ts';
import { limitedOpening } from './reachable-rules.ts';

const undecided = (judgement: Judgement, unknown: string): Judgement => ({
  ...judgement,
  status: 'unknown',
  unknown,
  failures: [],
});

/** A port may be closed to a machine picked at random and still open to the one that matters. */
async function doubtGuess(model: Model, judgement: Judgement): Promise<Judgement> {
  const { from, to, port, anySource } = judgement.flow;
  if (!anySource || !judgement.failures.some(({ cause }) => cause.kind === 'rule' || cause.kind === 'policy'))
    return judgement;
  const rule = await limitedOpening(model, familyOf(to.address), port);
  if (!rule) return judgement;
  return undecided(
    judgement,
    `${ruleLabel(rule)} (${rule.text}) admits some sources only, and nothing here names the ${from.name}'s address`,
  );
}

/** Chains are read one by one, so a reading during a resync can show a fault that never existed. This keeps the failures that a fresh model shows too. */
export async function confirm(
  fresh: Model,
  topology: Topology,
  choices: Choices,
  first: Judgement,
): Promise<Judgement | undefined> {
  const second = await judge(fresh, topology, choices);
  if (!second?.failures.length) return second;
  const failures = second.failures.filter(({ cause }) =>
    first.failures.some((failure) => failure.cause.subject === cause.subject),
  );
  return failures.length > 0
    ? doubtGuess(fresh, { ...second, failures })
    : undecided(second, 'the rules changed while they were read');
}
