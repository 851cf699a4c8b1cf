import { sh } from '../../probes/shell.ts';
import { shortList } from '../../probes/text.ts';
import { blindChecks, byReason } from '../check-summary.ts';
import { CONDITION_TYPE, partsOf } from '../condition.ts';
import { badge, block, reportText } from '../render/text.ts';
import { type Finding, rootCauses, type Status, statuses } from '../report.ts';
import { colour, plural, printable } from '../terminal.ts';
import { type NodeView, worstFirst } from './survey.ts';

const MAX_NAMES = 10;

interface Cause {
  status: Status;
  summary: string;
  /** Only from an agent that answered. */
  finding?: Finding;
  fix?: string;
  /** Only from a condition, whose node has no other way to tell it. */
  command?: string;
  /** What is the matter with the agent. */
  agent?: string;
}

/** One cause with every node that has it, in the words of the first of them. */
export interface SharedCause extends Cause {
  nodes: string[];
}

/** All that is known of a node whose agent gave no fresh report. */
function hearsay({ status, condition, ...view }: NodeView): Cause {
  const agent = `${view.agent}: ${view.reason ?? ''}`;
  if (!condition)
    return { status, agent, summary: `The agent is ${view.agent}, and the Node has no ${CONDITION_TYPE} condition` };
  const told = partsOf(condition.message);
  if (!condition.stale && ['critical', 'warning'].includes(status)) {
    return { status, agent: `${agent}; this is from the Node's condition`, ...told };
  }
  const said = condition.stale ? `is too old to trust (${condition.lastHeartbeatTime ?? 'undated'}). It said` : 'says';
  return { status, agent, summary: `The agent is ${view.agent}. The Node's condition ${said}: ${told.summary}` };
}

function causesOn(view: NodeView): Cause[] {
  const { report } = view;
  return [
    ...rootCauses(report?.findings ?? []).map(({ finding, severity }): Cause => ({
      status: severity,
      summary: finding.summary,
      fix: finding.remedy.text,
      finding,
    })),
    ...(report ? byReason(blindChecks(report)) : []).map(([reason]): Cause => ({
      status: 'unknown',
      summary: `Could not check: ${reason}`,
    })),
    ...(view.agent === 'answered' ? [] : [hearsay(view)]),
  ];
}

/** Worst first, and then the most widespread. */
export function sharedCauses(views: NodeView[]): SharedCause[] {
  const causes = new Map<string, SharedCause>();
  for (const view of views) {
    for (const cause of causesOn(view)) {
      const key = JSON.stringify([cause.status, cause.finding?.id ?? cause.summary, cause.command]);
      const shared = causes.get(key) ?? { ...cause, nodes: [] };
      causes.set(key, shared);
      shared.nodes.push(view.name);
    }
  }
  return [...causes.values()].sort((a, b) => worstFirst(a, b) || b.nodes.length - a.nodes.length);
}

function causeText({ status, summary, nodes, finding, fix, command, agent }: SharedCause): string[] {
  const given = (line: string | undefined): string[] => (line === undefined ? [] : [line]);
  return [
    '',
    `${badge(status)}  ${colour.bold(printable(summary))}`,
    ...block(nodes.length === 1 ? 'node' : `${nodes.length} nodes`, [shortList(nodes, MAX_NAMES)]),
    ...block('agent', given(agent)),
    ...block('check', given(finding?.check)),
    ...block('fix', fix?.split('\n') ?? []),
    ...block('run', given(command), colour.bold),
  ];
}

/** `flags` are those that lead to the same agents again. */
export function overviewText(views: NodeView[], flags: string[]): string[] {
  const having = (status: Status): string[] => views.filter((view) => view.status === status).map(({ name }) => name);
  const tally = statuses
    .filter((status) => having(status).length > 0)
    .map((status) => `${having(status).length} ${status}`);
  const [worst] = views;
  return [
    `${plural(views.length, 'node')}: ${tally.join(', ') || 'nothing to check'}`,
    ...sharedCauses(views).flatMap(causeText),
    ...(having('ok').length > 0 ? ['', `${badge('ok')}  ${printable(shortList(having('ok'), MAX_NAMES))}`] : []),
    ...(worst && worst.status !== 'ok'
      ? ['', printable(sh`For the evidence and the commands: nodenet cluster ${[worst.name, ...flags]}`)]
      : []),
  ];
}

export function nodeText(view: NodeView, verbose: boolean): string[] {
  if (view.report) return reportText(view.report, verbose);
  return [
    `${colour.bold(printable(view.name))}: ${badge(view.status)}`,
    ...causeText({ ...hearsay(view), nodes: [view.name] }),
  ];
}
