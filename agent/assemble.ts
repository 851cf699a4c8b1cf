import type { CheckResult } from '../probes/inspect.ts';
import type { Entries, Ledger } from './ledger.ts';
import { rank } from './ranking.ts';
import { counts, type Finding, type Report, type Status, timestamp } from './report.ts';
import { version } from './version.ts';

/** What one look at a node, or at an archive, gave. */
export interface Observation extends Pick<Report, 'node' | 'host' | 'notice' | 'flows'> {
  now: number;
  results: CheckResult[];
}

function checkEntry({ id, skipped, undecided, passed }: CheckResult, counted: Finding[]): Report['checks'][number] {
  if (counted.some(({ check, lastConfirmed }) => check === id && lastConfirmed === undefined))
    return { id, status: 'fail', reason: undecided };
  if (undecided !== undefined) return { id, status: 'error', reason: undecided };
  return skipped === undefined ? { id, status: 'pass', reason: passed } : { id, status: 'skipped', reason: skipped };
}

function overallStatus(counted: Finding[], checks: Report['checks']): Status {
  if (counted.some(({ severity }) => severity === 'critical')) return 'critical';
  if (counted.length > 0) return 'warning';
  return checks.some(({ status }) => status === 'error') ? 'unknown' : 'ok';
}

export function assemble(
  observation: Observation,
  ledger: Ledger,
): { report: Report } & Omit<Entries, 'findings' | 'problems'> {
  const { node, now, notice, host, flows, results } = observation;
  const { findings, problems, ...rest } = ledger.enter(results, now);
  const counted = findings.filter(counts);
  const checks = results.map((result) => checkEntry(result, counted));
  const report: Report = {
    schemaVersion: 1,
    node,
    checkedAt: timestamp(now),
    status: overallStatus(counted, checks),
    notice,
    agentVersion: version,
    host,
    findings: rank(findings, problems),
    flows,
    checks,
  };
  return { report, ...rest };
}
