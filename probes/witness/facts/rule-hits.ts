import { defineRememberedFact } from '../../facts.ts';
import { isOptional } from '../../flows/flow.ts';
import type { RemediedBlockage } from '../../flows/remedy/unblock.ts';
import { tracedFlows } from '../../flows/traced.ts';
import { SAMPLE_GAP_SECONDS } from '../../host/activity/source.ts';
import type { CountedRule } from '../../host/activity/rule-counter.ts';
import { type Samples, sampleTime, withSample } from '../../node/counter.ts';
import { toolOf } from '../../packet/rule.ts';

const RULES_READ = 3;

export interface RuleHits {
  blockage: RemediedBlockage;
  samples: Samples<number>;
}

/** A rule in INPUT or PREROUTING also meets every scanner's packets, so its counter shows nothing. */
function countedRule({ failures }: RemediedBlockage): CountedRule | undefined {
  const { decidedBy, base } = failures[0]?.lost ?? {};
  if (base?.hook !== 'forward' || !failures.every(({ flow }) => isOptional(flow))) return undefined;
  const rule = decidedBy?.kind === 'rule' ? decidedBy.rule : undefined;
  if (!rule && decidedBy?.kind !== 'policy') return undefined;
  const { family, table, chain } = rule ?? base;
  return { tool: toolOf(rule ?? base), family, table, chain, position: rule?.position, handle: rule?.handle };
}

/** The counters of the rules that close only egress or NodePorts, which tell whether anything tries. */
export const closingRuleHits = defineRememberedFact<RuleHits[]>(async (host, facts, previous) => {
  const { blockages } = await facts.get(tracedFlows);
  const closing = blockages.flatMap((blockage) => {
    const rule = countedRule(blockage);
    return rule ? [{ blockage, rule }] : [];
  });
  const read = closing.slice(0, RULES_READ).map(async ({ blockage, rule }): Promise<RuleHits[]> => {
    const [at, packets] = await Promise.all([sampleTime(facts), host.rulePackets(rule, 0)]);
    if (packets === undefined) return [];
    const earlier = previous?.find((it) => it.blockage.cause.subject === blockage.cause.subject)?.samples;
    const samples = withSample(earlier, at, packets);
    if (earlier || packets === 0) return [{ blockage, samples }];
    const later = (await host.rulePackets(rule, 1)) ?? packets;
    return [{ blockage, samples: withSample(samples, at + SAMPLE_GAP_SECONDS * 1000, later) }];
  });
  return (await Promise.all(read)).flat();
});
