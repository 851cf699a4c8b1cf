import type { Fact, Facts } from './facts.ts';
import type { Problem } from './finding.ts';

/** `passed` says what a person should know about a clean result, such as how far the check could see. */
export type Outcome =
  | Problem[]
  | { skipped: string }
  | { problems?: Problem[]; passed: string }
  | { problems: Problem[]; undecided: string };

/** A judgement on facts, with no I/O and no state. A thrown `Absent` makes it `skipped`, any other throw `error`. */
export interface Check {
  /** `<area>.<name>`, where the name is also the file's. */
  id: string;
  /** What holds on a healthy node. */
  title: string;
  /** For the check's page: what goes wrong and how it is judged. */
  about: string;
  /** For the check's page: the healthy look-alikes on which it stays silent. */
  quietOn: string[];
  /** Error texts that users see when it fails. `…` stands for whatever varies, such as an address or a name. */
  symptoms: string[];
  run(facts: Facts): Promise<Outcome>;
}

export function defineCheck(check: Check): Check {
  return check;
}

export function skip(reason: string): Outcome {
  return { skipped: reason };
}

/** The problems that were found, and the reasons, if any, why part of the question stays open. */
export function partly(problems: Problem[], undecided: string[]): Outcome {
  const [first, ...others] = new Set(undecided);
  if (first === undefined) return problems;
  return { problems, undecided: others.length > 0 ? `${first} (and ${others.length} more)` : first };
}

export interface Reading {
  /** Values come from fixed sets: never an address, rule, pod or image. */
  labels?: Record<string, string>;
  value: number;
}

/** A number worth a graph. One that cannot be read is left out of the metrics. */
export interface Gauge {
  name: `nodenet_${string}`;
  help: string;
  labels?: string[];
  read(facts: Facts): Promise<Reading[]>;
}

/** A named view of the node for `nodenet diff`: lines that hold no counter, pod or address of the node's own. */
export interface Outline {
  name: string;
  lines(facts: Facts): Promise<string[]>;
}

/** What one folder of probes/ adds to the agent. */
export interface Area {
  checks: Check[];
  gauges?: Gauge[];
  /** Remembered facts that a single pass samples once beforehand, so that it can see them rise. */
  counters?: Fact<unknown>[];
  outlines?: Outline[];
}
