import type { Problem } from '../../probes/finding.ts';
import type { CheckResult } from '../../probes/inspect.ts';

const keyOf = ({ subject, severity }: Problem): string => `${severity} ${subject}`;
const keysOf = (result: CheckResult | undefined): Set<string> => new Set(result?.problems.map(keyOf));
const resultOf = (results: CheckResult[], id: string): CheckResult | undefined => results.find((it) => it.id === id);

/** Whether each check in `results` has the same problems in `others`. */
export function agree(results: CheckResult[], others: CheckResult[]): boolean {
  return results.every((result) => {
    const [own, other] = [keysOf(result), keysOf(resultOf(others, result.id))];
    return own.size === other.size && [...own].every((key) => other.has(key));
  });
}

/** Whether a check cannot decide now what it could before. */
export function hasNewDoubt(now: CheckResult[], before: CheckResult[]): boolean {
  return now.some(({ id, undecided }) => undecided !== undefined && resultOf(before, id)?.undecided === undefined);
}

/**
 * A pass between cycles knows less than a cycle does, so its results alone would add or drop findings for that reason.
 * Only what differs between two such passes is applied to the cycle's results: `then`, on the node as the cycle saw it,
 * and `now`. `shown` gives the subjects of a check's open findings.
 */
export function merge(
  cycle: CheckResult[],
  then: CheckResult[],
  now: CheckResult[],
  shown: (check: string) => string[],
): CheckResult[] {
  return cycle.map((full) => {
    const [before, after] = [resultOf(then, full.id), resultOf(now, full.id)];
    if (!before || !after) return full;
    if (after.blind || agree([after], [before])) {
      // A pass that could not look must not clear what an earlier pass found after the cycle.
      const isNewer = shown(full.id).some((subject) => !full.problems.some((it) => it.subject === subject));
      return isNewer && after.undecided !== undefined ? { ...after, problems: full.problems } : full;
    }
    const [was, is] = [keysOf(before), keysOf(after)];
    const added = after.problems.filter((problem) => !was.has(keyOf(problem)));
    const gone = before.problems.filter((problem) => !is.has(keyOf(problem)));
    const touched = new Set([...added, ...gone].map(({ subject }) => subject));
    const problems = [...added, ...full.problems.filter(({ subject }) => !touched.has(subject))];
    return { ...after, problems };
  });
}
