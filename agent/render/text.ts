import type { Evidence } from '../../probes/finding.ts';
import { NOT_A_NODE } from '../../probes/node/installation.ts';
import { blindChecks, byReason, flowTally, flowText, tally } from '../check-summary.ts';
import type { Finding, Report, Status } from '../report.ts';
import { colour, printable } from '../terminal.ts';

const paint = {
  critical: colour.red,
  warning: colour.yellow,
  unknown: colour.magenta,
  info: colour.cyan,
  ok: colour.green,
};

export function badge(level: Status | 'info'): string {
  return colour.bold(paint[level](level.toUpperCase()));
}

const LABEL_WIDTH = 10;

/** Lines under one label, which stands in front of the first. */
export function block(label: string, lines: string[], style = (line: string): string => line): string[] {
  return lines.map(
    (line, index) => `  ${colour.dim((index === 0 ? label : '').padEnd(LABEL_WIDTH))}${style(printable(line))}`,
  );
}

const quoted = ({ source, text }: Evidence): string[] => [`${source}:`, ...text.split('\n').map((line) => `  ${line}`)];

export const unconfirmedNote = (time: string): string =>
  `This is not confirmed, because its check cannot look just now. It was last seen at ${time}.`;

/** A finding that another explains, and that has no commands of its own, goes with its cause. It takes one line. */
export const isMereEffect = ({ causedBy, remedy }: Finding): boolean =>
  causedBy !== undefined && remedy.commands.length === 0;

function findingParagraphs(findings: Finding[], verbose: boolean): string[][] {
  const effectsOf = (cause: Finding): Finding[] =>
    findings
      .filter((it) => !verbose && isMereEffect(it) && it.causedBy === cause.id)
      .flatMap((it) => [it, ...effectsOf(it)]);
  const folded = new Set(findings.flatMap(effectsOf));
  return findings.filter((it) => !folded.has(it)).map((it) => findingText(it, findings, effectsOf(it)));
}

function findingText(finding: Finding, all: Finding[], effects: Finding[] = []): string[] {
  const { remedy, silenced } = finding;
  const cause = all.find(({ id }) => id === finding.causedBy);
  return [
    `${silenced ? colour.dim(`SILENCED ${finding.severity}`) : badge(finding.severity)}  ${colour.bold(printable(finding.summary))}`,
    ...block('check', [`${finding.check}, since ${finding.since}`]),
    ...block('note', finding.lastConfirmed === undefined ? [] : [unconfirmedNote(finding.lastConfirmed)]),
    ...block('subject', [finding.subject]),
    ...block('silenced', silenced ? [silenced.reason + (silenced.expires ? ` (until ${silenced.expires})` : '')] : []),
    ...block('caused by', cause ? [cause.summary] : []),
    ...block('impact', finding.impact),
    ...block(
      'explains',
      effects.map(({ summary, check }) => `${summary} (${check})`),
    ),
    ...block('evidence', finding.evidence.flatMap(quoted)),
    ...block('fix', remedy.text.split('\n')),
    ...block('run', remedy.commands, colour.bold),
    ...block('persist', remedy.persist),
    ...block('undo', remedy.undo),
  ];
}

export const STALE = 'This report is stale: the agent has not finished a cycle in time.';

export function reportText(report: Report, verbose = false): string[] {
  const { node, status, checkedAt, notice, findings, checks, flows = [] } = report;
  const blind = byReason(blindChecks(report)).flatMap(([reason, ids]) => [
    `${badge('unknown')}  ${printable(reason)}`,
    ...block('affects', [ids.join(', ')]),
  ]);
  const remarks = checks
    .filter((check) => verbose || (check.status === 'pass' && check.reason !== undefined))
    .map((check) =>
      colour.dim(printable(`${check.status.padEnd(8)}${check.id}${check.reason ? `: ${check.reason}` : ''}`)),
    );
  const unjudged = notice === NOT_A_NODE && status === 'ok';
  const paragraphs = [
    [
      `${colour.bold(printable(node))}: ${unjudged ? 'nothing was judged' : badge(status)} at ${printable(checkedAt)}`,
      ...(report.stale ? [STALE] : []),
      ...(notice === undefined ? [] : [`Note: ${printable(notice)}.`]),
      ...(unjudged ? ['To judge a machine before it joins, run: nodenet check --preflight'] : []),
    ],
    ...findingParagraphs(findings, verbose),
    blind,
    verbose
      ? flows.map((it) => printable(`${it.status.padEnd(8)}${flowText(it)}${it.reason ? `: ${it.reason}` : ''}`))
      : [],
    [...remarks, ...(flows.length > 0 ? [flowTally(flows)] : []), tally(report)],
  ];
  return paragraphs.filter((lines) => lines.length > 0).flatMap((lines, index) => (index > 0 ? ['', ...lines] : lines));
}
