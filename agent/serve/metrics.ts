import { Counter, Gauge, Registry } from 'prom-client';
import { severities } from '../../probes/finding.ts';
import type { CheckResult, GaugeResult } from '../../probes/inspect.ts';
import { checkStatuses, type Report, rootCauses } from '../report.ts';
import { version } from '../version.ts';

export const metricsType = Registry.PROMETHEUS_CONTENT_TYPE;

export interface FinishedCycle {
  report: Report;
  results: CheckResult[];
  gauges: GaugeResult[];
  finishedAt: number;
  seconds: number;
}

/** Node reads this from a file, which fails when descriptors run out. The other metrics matter most just then. */
function residentBytes(): number {
  try {
    return process.memoryUsage.rss();
  } catch {
    return NaN;
  }
}

/** Built afresh from each cycle, so that no series can outlive what it measured. */
export function metricsOf(intervalSeconds: number, cycle?: FinishedCycle): Registry {
  const registry = new Registry();
  const gauge = (name: string, help: string, labelNames: string[] = []): Gauge =>
    new Gauge({ name, help, labelNames, registers: [registry] });

  gauge('nodenet_build_info', "The agent's version.", ['version']).set({ version }, 1);
  gauge('nodenet_cycle_interval_seconds', 'The time between cycles.').set(intervalSeconds);
  gauge('process_resident_memory_bytes', "The agent's resident memory.").set(residentBytes());
  const { user, system } = process.cpuUsage();
  const help = "The agent's CPU time, without that of its tools.";
  new Counter({ name: 'process_cpu_seconds_total', help, registers: [registry] }).inc((user + system) / 1e6);
  if (!cycle) return registry;

  const { report } = cycle;
  gauge('nodenet_last_cycle_timestamp_seconds', 'When the last cycle finished.').set(cycle.finishedAt / 1000);
  gauge('nodenet_cycle_duration_seconds', 'How long the last cycle took.').set(cycle.seconds);
  gauge('nodenet_report_stale', '1 when the agent has missed its cycles.').set(report.stale ? 1 : 0);

  const findings = gauge('nodenet_findings', 'Open findings that are not silenced.', ['check', 'severity']);
  const statuses = gauge('nodenet_check_status', "1 for each check's current status.", ['check', 'status']);
  for (const { id: check, status: current } of report.checks) {
    for (const severity of severities) findings.set({ check, severity }, 0);
    for (const status of checkStatuses) statuses.set({ check, status }, status === current ? 1 : 0);
  }
  for (const { check, severity, silenced } of report.findings) if (!silenced) findings.inc({ check, severity });
  const causes = gauge(
    'nodenet_causes',
    'Open faults that no other finding explains, at the worst severity of what they cause. Absent when there are none.',
    ['check', 'severity'],
  );
  for (const { finding, severity } of rootCauses(report.findings)) causes.inc({ check: finding.check, severity });
  gauge('nodenet_unconfirmed_findings', 'Open findings that are kept because their check errs.').set(
    report.findings.filter((it) => !it.silenced && it.lastConfirmed !== undefined).length,
  );
  gauge('nodenet_silenced_findings', 'Open findings that are silenced.').set(
    report.findings.filter((it) => it.silenced).length,
  );

  const durations = gauge('nodenet_check_duration_seconds', 'How long a check took, its shared facts included.', [
    'check',
  ]);
  for (const { id, seconds } of cycle.results) durations.set({ check: id }, seconds);

  for (const { gauge: definition, readings } of cycle.gauges.filter(({ readings }) => readings.length > 0)) {
    const metric = gauge(definition.name, definition.help, definition.labels);
    for (const { labels = {}, value } of readings) metric.set(labels, value);
  }
  return registry;
}
