/** Each limit is far above what a real node needs. Past one, the tracer stops before it runs out of time or memory. */
export const limits = {
  jumpDepth: 256,
  branches: 10_000,
  rulesTried: 5_000_000,
  rulesMatched: 250_000,
  fileMiB: 128,
  fileRules: 500_000,
  ruleLength: 16_384,
  jsonDepth: 64,
};

export class LimitPassed extends Error {}

/** A chain that a rule jumps to was gone when it was read, so the rules are being rewritten. */
export class RulesChanged extends Error {}
