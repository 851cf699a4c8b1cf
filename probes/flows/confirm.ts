import { addressOf, contains, exampleIn, familyOf, isAddress, isCidr, isLoopback } from '../address.ts';
import type { Model } from '../packet/model.ts';
import { type Rule, ruleLabel } from '../packet/rule.ts';
import type { Choices, Flow, Judgement, Topology } from './flow.ts';
import { follow } from './follow.ts';
import { judge } from './judge.ts';
import { admittingRules } from './reachable-rules.ts';

const MAX_SOURCES = 64;

const undecided = (judgement: Judgement, unknown: string): Judgement => ({
  ...judgement,
  status: 'unknown',
  unknown,
  failures: [],
});

/** The addresses that a rule names in any way: alone, as a network, or in a list or a range. */
const addressesIn = ({ text }: Rule): string[] =>
  (text.match(/[\da-f]*[.:][\da-f.:]+(\/\d+)?/g) ?? []).filter((it) => isAddress(it) || isCidr(it));

/** Returns a rule that lets some other machine reach the flow's port. Each source that a rule names is traced. */
async function limitedOpening(model: Model, topology: Topology, flow: Flow): Promise<Rule | undefined> {
  const family = familyOf(flow.to.address);
  const reached = await admittingRules(model, family);
  const { subnets, clusterRanges } = topology.network;
  const isMachine = (range: string): boolean =>
    familyOf(range) === family &&
    !isLoopback(addressOf(range)) &&
    ![...subnets, ...clusterRanges, flow.to.address].some((other) => contains(other, range));
  const sources = reached.flatMap(({ rule }) =>
    addressesIn(rule)
      .filter(isMachine)
      .map((range) => ({ rule, address: exampleIn(range) })),
  );
  for (const { rule, address } of sources.slice(0, MAX_SOURCES)) {
    const { status } = await follow(model, topology, { ...flow, from: { ...flow.from, address } });
    if (status === 'passes') return rule;
  }
  // A set may be too large to try.
  return reached.find(
    ({ rule, selector: { dport = flow.port } }) =>
      rule.target === 'ACCEPT' && rule.sets.length > 0 && dport === flow.port,
  )?.rule;
}

/** A port may be closed to a machine picked at random and still open to the one that matters. */
async function doubtGuess(model: Model, topology: Topology, judgement: Judgement): Promise<Judgement> {
  const { from, anySource } = judgement.flow;
  if (!anySource || !judgement.failures.some(({ cause }) => cause.kind === 'rule' || cause.kind === 'policy'))
    return judgement;
  const rule = await limitedOpening(model, topology, judgement.flow);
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
    ? doubtGuess(fresh, topology, { ...second, failures })
    : undecided(second, 'the rules changed while they were read');
}
