import { type Problem, severities } from '../probes/finding.ts';
import { counts, type Finding } from './report.ts';

/** Sets `causedBy`, and orders the findings worst first with each cause just ahead of what it explains. */
export function rank(findings: Finding[], problems: Map<string, Problem>): Finding[] {
  const weight = ({ id, severity, silenced }: Finding): number =>
    severities.indexOf(severity) + (silenced ? severities.length : 0) + (problems.get(id)?.waiting ? 0.5 : 0);
  const causes = new Map<Finding, Finding>();
  const followsFrom = (finding: Finding | undefined, cause: Finding): boolean =>
    finding !== undefined && (finding === cause || followsFrom(causes.get(finding), cause));

  for (const finding of findings) {
    const cause = (problems.get(finding.id)?.explainedBy ?? [])
      .flatMap(({ check, subject }) =>
        findings.filter((it) => it.check === check && (subject ?? it.subject) === it.subject),
      )
      // What does not count must not be ranked above a real fault.
      .find((it) => !followsFrom(it, finding) && (counts(it) || !counts(finding)));
    if (cause) causes.set(finding, cause);
  }

  const below = (cause: Finding | undefined): Finding[] =>
    findings
      .filter((finding) => causes.get(finding) === cause)
      .map((finding) => [cause ? { ...finding, causedBy: cause.id } : finding, ...below(finding)])
      .map((group) => ({ group, worst: Math.min(...group.map(weight)) }))
      .sort((a, b) => a.worst - b.worst)
      .flatMap(({ group }) => group);
  // Effects that do not count go after every finding that does.
  return below(undefined).sort((a, b) => Number(counts(b)) - Number(counts(a)));
}
