// The one runner for tables of cases. A case is `[name, node, expected]`.

/** Each problem's severity, `pass`, `skipped`, or why there is no verdict. */
export function verdict({ problems, skipped, undecided }) {
  if (undecided) return `error: ${undecided}`;
  return skipped ? 'skipped' : problems.map(({ severity }) => severity).join() || 'pass';
}

/**
 * `judge(t, node)` returns the check's result. `expected` is its `verdict`, or an object:
 * - `finds` matches its only problem. Without that there must be none.
 * - `has` lists other fields of the result that must be exactly so, and `says` those that must match.
 */
export async function runCases(t, judge, cases) {
  for (const [name, node, expected] of cases) {
    await t.test(name, async (t) => {
      const result = await judge(t, node);
      if (typeof expected === 'string') return t.equal(verdict(result), expected);
      const { finds, has = {}, says } = expected;
      t.equal(result.problems.length, finds ? 1 : 0, 'the number of problems', { problems: result.problems });
      if (finds) t.match(result.problems[0], finds, 'the problem');
      if (says) t.match(result, says, 'the reason');
      for (const [field, value] of Object.entries(has)) t.strictSame(result[field], value, field);
    });
  }
}
