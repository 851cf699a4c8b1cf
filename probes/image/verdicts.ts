import { type Outcome, partly } from '../check.ts';
import { type Evidence, type Problem, severities } from '../finding.ts';
import type { Step } from '../host/images/launch.ts';
import { cpuOf } from '../node/cpus.ts';
import { firstOf } from '../text.ts';
import type { Uses } from './facts/uses.ts';
import type { Reading, Use } from './use.ts';

const MAX_LINES = 10;

/** One problem for each subject, in the words of the worst, with every pod that it harms. */
function merge(problems: Problem[]): Problem[] {
  const bySubject = new Map<string, Problem[]>();
  const worstFirst = problems.toSorted((a, b) => severities.indexOf(a.severity) - severities.indexOf(b.severity));
  for (const problem of worstFirst)
    bySubject.set(problem.subject, [...(bySubject.get(problem.subject) ?? []), problem]);
  return [...bySubject.values()].flatMap((group) => {
    const impact = [...new Set(group.flatMap((it) => it.impact))];
    const evidence = new Map(group.flatMap((it) => it.evidence).map((it) => [JSON.stringify(it), it]));
    return group.slice(0, 1).map((worst) => ({
      ...worst,
      impact: firstOf(impact, MAX_LINES),
      evidence: [...evidence.values()].slice(0, MAX_LINES),
    }));
  });
}

/** Judges each use. `needs` names what was read for that, so that what could not be read is never a silent pass. */
export function judgeAll(
  { uses, failures }: Uses,
  judge: (use: Use) => Problem | undefined,
  needs: (use: Use) => (Reading<unknown> | undefined)[],
  others: Problem[] = [],
): Outcome {
  const problems = [...others];
  const undecided = [...failures];
  let remark: string | undefined;
  for (const use of uses) {
    const problem = judge(use);
    if (problem) problems.push(problem);
    // Files that cannot be seen leave a question open only for a container that is failing to start.
    const settled = problem !== undefined || [use.started, use.unremarkable, use.untried, use.finished].includes(true);
    for (const reading of needs(use).filter((it) => it !== undefined)) {
      const { name } = use.image;
      if (!('error' in reading)) {
        if (reading.unsure && !settled)
          undecided.push(`${name}: seeing its opaque directories needs GNU tar and CAP_SYS_ADMIN`);
      } else if (reading.unsupported && settled) remark ??= `${name} was judged without its files: ${reading.error}`;
      else undecided.push(`${name}: ${reading.error}`);
    }
  }
  if (undecided.length > 0 || remark === undefined) return partly(merge(problems), undecided);
  return { problems: merge(problems), passed: remark };
}

/** Shows a carriage return, which is otherwise the cause that nobody sees. */
export const visible = (name: string): string => name.replaceAll('\r', '\\r');

export const roleNames: Record<Step['role'], string> = {
  entrypoint: 'entrypoint',
  interpreter: 'script interpreter',
  program: 'script interpreter',
  loader: 'dynamic loader',
};

/** The end of a sentence about a file. */
export function natureOf({ format }: Step): string {
  switch (format.kind) {
    case 'elf':
      return `is ${format.truncated ? 'a cut-off' : 'an'} ELF program for ${cpuOf(format)}`;
    case 'script':
      return `is a script for ${visible(format.interpreter)}`;
    case 'foreign':
      return `is ${format.name}`;
    default:
      return {
        empty: 'is empty',
        zeroed: 'is filled with zero bytes',
        garbage: 'has no ELF header',
        text: 'is text that does not start with #!',
        missing: 'is not in the image',
        'not-executable': 'is not an executable file',
        unknown: 'cannot be seen',
      }[format.kind];
  }
}

/** The files from the entrypoint up to `last`. */
export function launchEvidence({ image }: Use, steps: Step[], last: Step): Evidence[] {
  return steps.slice(0, steps.indexOf(last) + 1).map((step) => ({
    source: step.origin ?? image.name,
    text: `${roleNames[step.role]} ${visible(step.name === step.path ? step.path : `${step.name} → ${step.path}`)} ${natureOf(step)}`,
  }));
}
