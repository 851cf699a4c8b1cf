import { withPort } from '../../probes/address.ts';
import type { Direction } from '../../probes/path/connection.ts';
import { stepReport, type StepReport } from '../commands/trace-report.ts';
import { Ledger } from '../ledger.ts';
import type { Finding } from '../report.ts';
import type { Cause } from './cause.ts';
import { fullName } from './objects.ts';
import type { Outcome, Verdict, Way } from './outcome.ts';
import type { Origin, Plan } from './plan.ts';

export interface CauseReport extends Finding {
  /** Where the connection is lost. null when it touches no node. */
  node: string | null;
  place?: string;
  direction?: Direction;
  /** Who runs the remedy's commands: root on that node, or the person with their own kubectl. */
  runBy: 'root' | 'kubectl';
}

export interface HopReport {
  place: string;
  node: string;
  direction: Direction;
  tunnel?: string;
  in?: string;
  out?: string;
  failed?: boolean;
  steps: StepReport[];
}

export interface EndpointReport {
  /** With its port. */
  address: string;
  pod?: string;
  entry?: string;
  verdict: Way['verdict'];
}

/** What `why -o json` prints. */
export interface WhyReport {
  schemaVersion: 1;
  verdict: Verdict;
  from: string;
  to: string;
  protocol: string;
  causes: CauseReport[];
  hops: HopReport[];
  endpoints: EndpointReport[];
  unseen: string[];
  notes: string[];
}

function causeReport(cause: Cause, now: number): CauseReport[] {
  const { check, node = null, place, direction, byKubectl } = cause;
  const { findings } = new Ledger([]).enter([{ id: check, problems: [cause], seconds: 0 }], now);
  return findings.map((finding) => ({ ...finding, node, place, direction, runBy: byKubectl ? 'kubectl' : 'root' }));
}

function endpointReports({ ways }: Outcome, plan: Plan): EndpointReport[] {
  const reports = new Map<string, EndpointReport>();
  for (const { destination, entry, verdict } of ways) {
    const address = withPort(destination.address, destination.port ?? 0);
    const pod = plan.endpoints.find((it) => it.address === destination.address)?.pod;
    const key = `${address} ${entry ?? ''}`;
    // When two branches of the trace disagree on one endpoint, its verdict is unknown.
    const agreed = (reports.get(key)?.verdict ?? verdict) === verdict ? verdict : 'unknown';
    reports.set(key, { address, pod: pod && fullName(pod), entry, verdict: agreed });
  }
  return [...reports.values()];
}

export function whyReport(outcome: Outcome, origin: Origin, plan: Plan, now: number): WhyReport {
  return {
    schemaVersion: 1,
    verdict: outcome.verdict,
    from: origin.label,
    to: plan.label,
    protocol: plan.protocol,
    causes: outcome.causes.flatMap((cause) => causeReport(cause, now)),
    hops: outcome.hops.map((hop) => ({ ...hop, steps: hop.steps.map(stepReport) })),
    endpoints: endpointReports(outcome, plan),
    unseen: outcome.unseen,
    notes: outcome.notes,
  };
}
