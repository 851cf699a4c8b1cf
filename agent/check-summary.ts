import { ANY_PORT } from '../probes/flows/flow.ts';
import { checkStatuses, type Report } from './report.ts';
import { plural } from './terminal.ts';

/** The checks that have a reason, with those that share one put together. */
export function byReason(checks: Report['checks']): [reason: string, ids: string[]][] {
  const groups = new Map<string, string[]>();
  for (const { id, reason } of checks)
    if (reason !== undefined) groups.set(reason, [...(groups.get(reason) ?? []), id]);
  return [...groups];
}

/** Those that erred, and those that found a fault but could not decide everything. */
export const blindChecks = ({ checks }: Report): Report['checks'] =>
  checks.filter(({ status, reason }) => (status === 'error' || status === 'fail') && reason !== undefined);

export function tally({ checks }: Report): string {
  const words = { pass: 'passed', fail: 'failed', skipped: 'skipped', error: 'erred' };
  const parts = checkStatuses.map((status) => `${checks.filter((it) => it.status === status).length} ${words[status]}`);
  return `${plural(checks.length, 'check')}: ${parts.join(', ')}`;
}

type Flow = NonNullable<Report['flows']>[number];

export function flowText({ kind, from, to, address }: Flow): string {
  const isOfPods = ['to-remote-pod', 'from-remote-pod', 'probe', 'singled-out'].includes(kind);
  return `${from} → ${to} (${isOfPods ? address.replace(`:${ANY_PORT}/tcp`, ', any port') : address})`;
}

export function flowTally(flows: Flow[]): string {
  const words = { proven: 'proven by a packet', traced: 'only traced', fails: 'failing', unknown: 'unknown' };
  const parts = Object.entries(words).map(
    ([status, word]) => `${flows.filter((it) => it.status === status).length} ${word}`,
  );
  return `${plural(flows.length, 'flow')}: ${parts.join(', ')}`;
}
