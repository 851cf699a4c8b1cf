import * as z from 'zod';
import { severities } from '../probes/finding.ts';
import { flowStatuses } from '../probes/flows/standing.ts';

const time = z.iso.datetime();
const lines = z.array(z.string());
const evidence = z.array(z.object({ source: z.string(), text: z.string() }));

const finding = z.object({
  id: z.string().describe('Made from check and subject: the same across cycles, restarts and nodes'),
  check: z.string().describe('<area>.<name>'),
  subject: z.string().describe('The rule, file, sysctl or image at fault'),
  severity: z.enum(severities).describe('critical: broken now. warning: will break, or likely broken'),
  summary: z.string(),
  impact: lines,
  evidence,
  path: evidence.optional().describe('The steps of a packet on its way to the fault'),
  remedy: z.object({
    text: z.string(),
    commands: lines.describe('Shell lines for root on the node, that fix it now'),
    persist: lines.describe('Shell lines that keep it fixed after a reboot or reload'),
    undo: lines,
  }),
  causedBy: z.string().optional().describe('The id of the finding that explains this one'),
  silenced: z
    .object({ reason: z.string(), expires: time.optional() })
    .optional()
    .describe('A silenced finding counts toward no status, alert or condition'),
  since: time,
  lastConfirmed: time
    .optional()
    .describe('Its check cannot look just now, so the finding is kept as it was last seen at this time'),
});

const flow = z.object({
  kind: z.string().describe('What it is for, such as pod-api, dns or tunnel'),
  from: z.string(),
  to: z.string().describe('What is called, in words'),
  address: z.string().describe('Where it is called, with the port and protocol'),
  status: z.enum(flowStatuses).describe('proven: a packet made it. traced: only the model says that it works'),
  reason: z.string().optional().describe('What the status rests on, or why more is not known'),
});

/** Worst first. */
export const statuses = ['critical', 'warning', 'unknown', 'ok'] as const;
export const checkStatuses = ['pass', 'fail', 'skipped', 'error'] as const;

export const reportSchema = z
  .object({
    schemaVersion: z.literal(1),
    node: z.string(),
    checkedAt: time,
    status: z.enum(statuses).describe('The first that holds. unknown: a check erred, or the report is stale'),
    stale: z.boolean().optional().describe('The agent has missed its cycles, so this is old news'),
    notice: z.string().optional().describe('That the machine is not a Kubernetes node, or what an archive held'),
    agentVersion: z.string(),
    host: z
      .object({
        hostname: z.string(),
        os: z.string().optional(),
        kernel: z.string(),
        architecture: z.string(),
        hardware: z.string().optional(),
        virtual: z.boolean().optional(),
      })
      .optional(),
    findings: z.array(finding).describe('Worst first, with each cause ahead of what it explains'),
    loaded: z
      .array(
        z.object({
          file: z.string(),
          command: z.string(),
          removes: z.array(z.object({ owner: z.string(), rules: z.int(), comesBack: z.boolean(), note: z.string() })),
        }),
      )
      .optional()
      .describe('With --with-rules: how each file was taken to be loaded, and whose rules it removes'),
    flows: z.array(flow).optional().describe('The connections that the node must carry, and how each is known to fare'),
    checks: z.array(z.object({ id: z.string(), status: z.enum(checkStatuses), reason: z.string().optional() })),
  })
  .meta({ title: 'nodenet report' });

export type Report = z.infer<typeof reportSchema>;
export type Finding = Report['findings'][number];
export type Status = Report['status'];

/** It bears on the status, alerts and the Node condition. */
export function counts(finding: Finding): boolean {
  return finding.severity !== 'info' && !finding.silenced;
}

/** The findings that count and that no other explains. Each is critical if it is, or if something that it explains is. */
export function rootCauses(findings: Finding[]): { finding: Finding; severity: 'critical' | 'warning' }[] {
  const breaks = (cause: Finding, among: Finding[]): boolean => {
    const others = among.filter((it) => it !== cause);
    return cause.severity === 'critical' || others.some((it) => it.causedBy === cause.id && breaks(it, others));
  };
  const counted = findings.filter(counts);
  return counted
    .filter(({ causedBy }) => causedBy === undefined)
    .map((finding) => ({ finding, severity: breaks(finding, counted) ? 'critical' : 'warning' }));
}

export function exitCodeOf(status: Status): number {
  return { ok: 0, warning: 1, critical: 1, unknown: 2 }[status];
}

/** RFC 3339 in whole seconds, as Kubernetes writes it. */
export function timestamp(milliseconds: number): string {
  return new Date(milliseconds).toISOString().replace(/\.\d+/, '');
}
