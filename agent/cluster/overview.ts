import { quote } from '../../probes/shell.ts';
import { badge, blindChecks, block, reportText } from '../render/text.ts';
import { counts, type Finding, type Status, statuses } from '../report.ts';
import { colour, plural, printable } from '../terminal.ts';
import { type NodeView, worstFirst } from './survey.ts';

const MAX_NAMES = 10;

/** One cause, with every node that has it. */
export interface SharedCause {
  status: Status;
  summary: string;
  nodes: string[];
  /** As the first of those nodes reports it. Missing when no agent told it. */
  finding?: Finding;
  /** Why the first of those nodes' agents did not tell. */
  agent?: string;
}

const agentText = ({ agent, reason = '' }: NodeView): string => `${agent}: ${reason}`;

function conditionText({ condition }: NodeView): string {
  if (!condition) return 'The Node has no NodenetProblem condition.';
  return condition.stale
    ? `At ${condition.lastHeartbeatTime ?? 'an unknown time'}, too long ago to trust: ${condition.message}`
    : condition.message;
}

function causesOn(view: NodeView): [key: string, Omit<SharedCause, 'nodes'>][] {
  const { report, status } = view;
  const found = (report?.findings ?? []).filter((finding) => counts(finding) && finding.causedBy === undefined);
  const blind = report ? blindChecks(report).map(({ reason = '' }) => `Could not check: ${reason}`) : [];
  const causes: ReturnType<typeof causesOn> = [
    ...found.map((finding): ReturnType<typeof causesOn>[number] => [
      `${finding.id} ${finding.severity}`,
      { status: finding.severity === 'critical' ? 'critical' : 'warning', summary: finding.summary, finding },
    ]),
    ...[...new Set(blind)].map((summary): ReturnType<typeof causesOn>[number] => [
      summary,
      { status: 'unknown', summary },
    ]),
  ];
  if (view.agent === 'answered') return causes;
  const summary = `The agent is ${view.agent}. ${view.condition ? 'Its Node condition says: ' : ''}${conditionText(view)}`;
  return [...causes, [`${status} ${summary}`, { status, summary, agent: agentText(view) }]];
}

/** Worst first, and then the most widespread. */
export function sharedCauses(views: NodeView[]): SharedCause[] {
  const causes = new Map<string, SharedCause>();
  for (const view of views) {
    for (const [key, cause] of causesOn(view)) {
      const shared = causes.get(key) ?? { ...cause, nodes: [] };
      causes.set(key, shared);
      shared.nodes.push(view.name);
    }
  }
  return [...causes.values()].sort((a, b) => worstFirst(a, b) || b.nodes.length - a.nodes.length);
}

function names(nodes: string[]): string {
  const more = nodes.length > MAX_NAMES ? ` and ${nodes.length - MAX_NAMES} more` : '';
  return nodes.slice(0, MAX_NAMES).join(', ') + more;
}

function causeText({ status, summary, nodes, finding, agent }: SharedCause): string[] {
  return [
    '',
    `${badge(status)}  ${colour.bold(printable(summary))}`,
    ...block(nodes.length === 1 ? 'node' : `${nodes.length} nodes`, [names(nodes)]),
    ...block('agent', agent === undefined ? [] : [agent]),
    ...block('check', finding ? [finding.check] : []),
    ...block('fix', finding ? [finding.remedy.text] : []),
  ];
}

export function overviewText(views: NodeView[]): string[] {
  const having = (status: Status): string[] => views.filter((view) => view.status === status).map(({ name }) => name);
  const tally = statuses
    .filter((status) => having(status).length > 0)
    .map((status) => `${having(status).length} ${status}`);
  const [worst] = views;
  return [
    `${plural(views.length, 'node')}: ${tally.join(', ') || 'nothing to check'}`,
    ...sharedCauses(views).flatMap(causeText),
    ...(having('ok').length > 0 ? ['', `${badge('ok')}  ${printable(names(having('ok')))}`] : []),
    ...(worst && worst.status !== 'ok'
      ? ['', `For the evidence and the commands: nodenet cluster ${printable(quote(worst.name))}`]
      : []),
  ];
}

export function nodeText(view: NodeView, verbose: boolean): string[] {
  if (view.report) return reportText(view.report, verbose);
  return [
    `${colour.bold(printable(view.name))}: ${badge(view.status)}`,
    ...block('agent', [agentText(view)]),
    ...block('condition', conditionText(view).split(/(?<=\.) (?=Fix: |Run on the node: )/)),
  ];
}
