import { withPort } from '../address.ts';
import { defineFact, type Facts } from '../facts.ts';
import type { Cause, Evidence, Problem } from '../finding.ts';
import { isFirstPass } from '../flows/probed/origins.ts';
import { type Probe, probeEvidence, sourceOf } from '../flows/probed/probe.ts';
import { isRecent } from '../node/age.ts';
import { nodeName } from '../node/cluster.ts';
import type { PathNode, Source } from './connection.ts';
import { explainConnection } from './explain.ts';

const here = defineFact(async (host, facts): Promise<PathNode> => ({ name: await facts.get(nodeName), host, facts }));

/** The checks whose findings can stop any packet of a pod. */
const usualCauses = [
  'route.node-links',
  'traffic.next-hop',
  'firewall.blocked-flow',
  'route.blocked-flow',
  'sysctl.ip-forward',
  'sysctl.rp-filter',
  'pod.cut-off',
  'route.taken-address',
  'conntrack.table-full',
  'conntrack.neighbour-table',
];

/** What a probe has shown, before anything is known of why. */
export interface Symptom extends Pick<Problem, 'subject' | 'summary' | 'impact'> {
  /** The one whose way is followed. */
  failing: Probe;
  /** All that bear on it, whether they fail or work. */
  probes: Probe[];
  /** Where to look, if this node shows no cause. */
  advice: string;
  /** The other node that it goes to, if the way there is what fails. */
  towards?: string | undefined;
  /** It is not this node's matter, or may be no fault at all. */
  quiet?: boolean;
  more?: Evidence[];
  /** Other checks whose findings could explain it, the likeliest first. */
  suspects: string[];
}

interface Lead {
  causes: (Cause & { summary: string; evidence: Evidence[] })[];
  /** The probe and its answer were traced through this node, and nothing stops them. */
  cleared: boolean;
  ruledOut: Evidence;
  command: string;
}

async function follow(facts: Facts, sent: Probe): Promise<Lead> {
  const { from, address, port, protocol, traced, home } = sent;
  const node = await facts.get(here);
  const source: Source =
    from.kind === 'pod'
      ? { kind: 'pod', address: sourceOf(sent) ?? '', name: from.name, netns: from.netns, node: node.name }
      : { kind: 'node', node: node.name };
  const to = { address, port, service: sent.service !== undefined };
  const pods = home === undefined ? [] : [{ address, node: home }];
  const { causes, clear, unseen } = await explainConnection([node], { from: source, to, protocol, pods });
  const ofPath = causes.map(({ check, subject, place, summary, evidence }) => ({
    check,
    subject,
    summary,
    evidence: [{ source: place, text: summary }, ...evidence],
  }));
  const ofFlow = (traced?.failures ?? []).map(({ cause: { subject, source, text } }) => ({
    check: 'firewall.blocked-flow',
    subject,
    summary: `It is stopped by ${source}`,
    evidence: [{ source, text }],
  }));
  const beyond = unseen.length > 0 ? `. Not seen: ${unseen.join('; ')}` : '';
  const cleared = clear || traced?.status === 'passes';
  return {
    causes: ofPath.length > 0 ? ofPath : ofFlow,
    cleared,
    ruledOut: cleared
      ? { source: 'ruled out', text: `no rule, route or sysctl of this node stops the probe or its answer${beyond}` }
      : { source: 'this node', text: `the probe could not be traced${beyond}` },
    command: `nodenet why ${from.kind === 'pod' ? `pod/${from.name}` : `node/${node.name}`} ${withPort(address, port)} --proto ${protocol}`,
  };
}

/** Adds the cause where this node shows one. Without it the problem still stands, and says what was ruled out. */
export async function problemOf(facts: Facts, symptom: Symptom): Promise<Problem> {
  const { subject, summary, impact, failing, probes, advice, quiet, more = [], suspects, towards } = symptom;
  const [{ causes, cleared, ruledOut, command }, starting, first] = await Promise.all([
    follow(facts, failing),
    isRecent(facts),
    facts.get(isFirstPass),
  ]);
  const [cause] = causes;
  const place = { source: 'where', text: `between this node and ${towards ?? ''}, or on that node` };
  const noCause = towards !== undefined && cleared ? [ruledOut, place] : [ruledOut];
  return {
    subject,
    severity: quiet || starting ? 'info' : 'warning',
    summary: starting ? `${summary}, as the node has only just started` : summary,
    impact,
    evidence: [...probes.map(probeEvidence), ...more, ...(cause?.evidence ?? noCause)],
    remedy: {
      text: cause && !quiet ? `${cause.summary}. \`${command}\` shows the whole way, and the fix.` : advice,
    },
    explainedBy: [
      ...causes.map((it) => ({ check: it.check, subject: it.subject })),
      ...[...causes.map(({ check }) => check), ...suspects, ...usualCauses].map((check) => ({ check })),
    ],
    // It has been repeated within the pass. An agent that is already running can afford to see it last as well.
    probed: !first,
  };
}
