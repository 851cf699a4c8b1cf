import { defineCheck } from '../check.ts';
import type { Facts } from '../facts.ts';
import type { Evidence, Problem } from '../finding.ts';
import { describeBlockage } from '../flows/impact.ts';
import { links } from '../node/basics.ts';
import { type LossKind, type Rise, riseEvidence, risingLosses } from '../node/losses.ts';
import { ruleTables } from '../node/services/tables.ts';
import { ruleLabel } from '../packet/rule.ts';
import { sh } from '../shell.ts';
import { closingRuleHits, type RuleHits } from './facts/rule-hits.ts';
import { tracedAttempts } from './facts/traced-attempts.ts';
import { someOf } from './wording.ts';

/** Fewer than this, or a smaller share of what passed, is the noise of any network. */
const LEAST = { packets: 10, share: 0.01 };
const CHAINS_SEARCHED = 200;

const linkOf = ({ place }: Rise): string => place.split(',')[0] ?? '';

/** The other kinds rise on healthy nodes too, and only add evidence to other findings. */
const faults: Partial<Record<LossKind, (rise: Rise) => { summary: string; advice: string }>> = {
  queue: ({ place }) => ({
    summary: `Netfilter queue ${place} is losing packets, because the program that reads it does not keep up`,
    advice:
      'The program is most often a security agent. Give it more CPU, or keep this traffic out of its NFQUEUE rule. ' +
      'The second column of /proc/net/netfilter/nfnetlink_queue is most often its process id.',
  }),
  checksum: ({ place }) => ({
    summary: `${place} packets arrive with a wrong checksum, and are dropped`,
    advice:
      "The usual cause is checksum offload on a sender's tunnel link or network card. To try it there: " +
      'ethtool -K LINK tx-checksum-ip-generic off',
  }),
  backlog: () => ({
    summary: 'Packets arrive faster than a CPU takes them, and its backlog overflows',
    advice: 'Raise net.core.netdev_max_backlog, and look for a CPU that is busy with interrupts.',
  }),
  'link-errors': (rise) => ({
    summary: `The link ${linkOf(rise)} is losing packets to errors`,
    advice: `Look at its cable, its driver, and the MTU at both ends. The kind of error: ${sh`ip -s -s link show dev ${linkOf(rise)}`}`,
  }),
};

async function isFault(facts: Facts, rise: Rise): Promise<boolean> {
  const { kind, lost, passed = 0 } = rise;
  if (kind === 'queue') return true;
  if (lost < LEAST.packets || lost < (lost + passed) * LEAST.share) return false;
  // A tunnel counts an error for each packet to a peer that is down, and a pod's link while the pod ends.
  return (
    kind !== 'link-errors' ||
    (await facts.get(links)).some((it) => it.name === linkOf(rise) && (it.kind ?? 'bond') === 'bond')
  );
}

async function queueRules(facts: Facts): Promise<Evidence[]> {
  const found = ((await facts.ifKnown(ruleTables)) ?? []).flatMap((table) => {
    const chains = new Set([...table.baseChains.map(({ chain }) => chain), ...(table.chainNames ?? [])]);
    return [...chains].slice(0, CHAINS_SEARCHED).map(async (chain) => (await table.rules(chain).catch(() => [])) ?? []);
  });
  const rules = (await Promise.all(found)).flat().filter(({ text }) => /-j NFQUEUE|\bqueue\b/.test(text));
  return rules.slice(0, 3).map((rule) => ({ source: ruleLabel(rule), text: rule.text }));
}

async function ofRise(facts: Facts, rise: Rise): Promise<Problem[]> {
  const words = faults[rise.kind]?.(rise);
  if (!words || !(await isFault(facts, rise))) return [];
  return [
    {
      subject: `${rise.kind} ${rise.place}`,
      severity: 'warning',
      summary: words.summary,
      impact: ['connections and DNS lookups that pass there are slow, or time out at random'],
      evidence: [riseEvidence(rise), ...(rise.kind === 'queue' ? await queueRules(facts) : [])],
      remedy: { text: words.advice },
      probed: true,
    },
  ];
}

function ofRule({ blockage: { cause, failures, fix }, samples }: RuleHits): Problem[] {
  const [first, last] = [samples[0], samples.at(-1)];
  if (!fix || !first || !last || last.value <= first.value) return [];
  const { harm, impact, path } = describeBlockage(failures);
  const seconds = Math.max(1, Math.round((last.at - first.at) / 1000));
  return [
    {
      subject: cause.subject,
      severity: 'warning',
      summary: `${fix.title} stops ${harm}, and real packets are meeting it`,
      impact,
      path,
      evidence: [
        { source: cause.source, text: cause.text },
        { source: 'its counter', text: `it stopped ${last.value - first.value} packets in ${seconds} s` },
      ],
      remedy: { ...fix.remedy, text: `${fix.remedy.text} If this is closed on purpose, silence this finding.` },
      probed: true,
    },
  ];
}

export const losses = defineCheck({
  id: 'witness.losses',
  title: "The kernel's counters of lost packets stand still",
  about:
    "Compares two samples of the kernel's counters. Any loss at a netfilter queue is a finding. So are wrong " +
    "checksums, a full backlog and a network card's errors, from 10 packets and 1% of the traffic. So is a FORWARD rule " +
    "that closes only egress or NodePorts, once its counter rises. INVALID packets, a link's drops and packets with no " +
    'route rise on healthy nodes too, and are only shown beside other findings.',
  quietOn: [
    'counters that rose in the past and now stand still',
    'a queue whose program keeps up, and NFLOG, which only copies',
    'a link that drops frames of protocols that the node does not speak',
    'closed egress or NodePorts that nothing tries to use',
  ],
  symptoms: ['nf_queue: full at … entries, dropping packets', 'UDP: bad checksum', 'bad udp cksum'],
  async run(facts) {
    const rises = await risingLosses(facts);
    const [hits = [], stuck] = await Promise.all([facts.ifKnown(closingRuleHits), facts.ifKnown(tracedAttempts)]);
    // A stuck connection tells more than a counter does.
    const blamed = stuck?.traced.flatMap(({ faults }) => faults.map(({ subject }) => subject)) ?? [];
    const problems = [
      ...(await Promise.all(rises.map((rise) => ofRise(facts, rise)))).flat(),
      ...hits.flatMap(ofRule).filter(({ subject }) => !blamed.includes(subject)),
    ];
    return rises.length > 0
      ? { problems, passed: `rising: ${someOf(rises.map(({ lost, what }) => `${lost} packets ${what}`))}` }
      : problems;
  },
});
