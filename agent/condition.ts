import { counts, type Report, type Status } from './report.ts';
import { printable } from './terminal.ts';

export const CONDITION_TYPE = 'NodenetProblem';
export const HEARTBEAT_SECONDS = 5 * 60;
/** Kubernetes never expires a condition, so its readers must. */
export const CONDITION_EXPIRY_SECONDS = 15 * 60;

const HEALTHY = 'NoProblemFound';
const FIX = ' Fix: ';
const RUN = ' Run on the node: ';
const MAX_MESSAGE_LENGTH = 2000;

export interface Verdict {
  status: string;
  reason: string;
  message: string;
}

/** firewall.blocked-flow gives FirewallBlockedFlow. */
export function camelCase(check: string): string {
  return check.replace(/(?:^|[.-])(\w)/g, (_, letter: string) => letter.toUpperCase());
}

const sentence = (text: string): string => (text.endsWith('.') ? text : `${text}.`);

export function verdictOf(report: Report): Verdict {
  const first = report.findings.find(counts);
  if (!first) {
    const erred = report.checks.find(({ status }) => status === 'error');
    return erred
      ? {
          status: 'Unknown',
          reason: 'CheckErred',
          message: printable(`${erred.id}: ${erred.reason ?? ''}`).slice(0, MAX_MESSAGE_LENGTH),
        }
      : { status: 'False', reason: HEALTHY, message: 'No fault was found.' };
  }
  // This may be the only way out of a firewalled node, so it carries the commands: whole, or not at all.
  const { text, commands } = first.remedy;
  const doubt =
    first.lastConfirmed === undefined ? '' : `Not confirmed since ${first.lastConfirmed}, as its check errs: `;
  const words = printable(`${doubt}${sentence(first.summary)}${FIX}${sentence(text.replaceAll('\n', ' '))}`);
  const full = commands.length > 0 ? `${words}${RUN}${commands.join(' && ')}` : words;
  return {
    status: report.status === 'critical' ? 'True' : 'False',
    reason: camelCase(first.check),
    message: full.length <= MAX_MESSAGE_LENGTH && full === printable(full) ? full : words.slice(0, MAX_MESSAGE_LENGTH),
  };
}

/** The report's status, as far as a condition tells it. */
export function statusOf({ status, reason }: Verdict): Status {
  if (status === 'True') return 'critical';
  if (status !== 'False') return 'unknown';
  return reason === HEALTHY ? 'ok' : 'warning';
}

/** Takes a condition's message apart again. One whose parts could be read in two ways stays in one piece. */
export function partsOf(message: string): { summary: string; fix?: string; command?: string } {
  const [summary = '', remedy, ...more] = message.split(FIX);
  const [fix, command, ...others] = remedy?.split(RUN) ?? [];
  return more.length + others.length > 0 ? { summary: message } : { summary, fix, command };
}
