import { createHash } from 'node:crypto';
import { type Problem, severities } from '../probes/finding.ts';
import type { CheckResult } from '../probes/inspect.ts';
import { isWithin } from '../probes/node/age.ts';
import type { Silence } from './config-file.ts';
import { type Finding, timestamp } from './report.ts';

export interface Change {
  kind: 'appeared' | 'cleared';
  finding: Finding;
}

export interface Entries {
  findings: Finding[];
  /** What each finding's check gave, by the finding's id. */
  problems: Map<string, Problem>;
  changes: Change[];
  /** A probe has failed, but not yet for long enough to be shown. */
  unconfirmed: boolean;
}

/** For how long a finding is kept that is missing from a check that decided only part of its question. */
const DOUBT_SECONDS = 150;

function idOf(check: string, subject: string): string {
  return createHash('sha256').update(`${check}\n${subject}`).digest('hex').slice(0, 16);
}

const bySeverity = (a: Problem, b: Problem): number => severities.indexOf(a.severity) - severities.indexOf(b.severity);

const isNews = (before: Finding, now: Finding): boolean =>
  before.severity !== now.severity || !before.silenced !== !now.silenced;

/** Turns problems into findings, and keeps all that spans cycles: `since`, debouncing, doubt and silences. */
export class Ledger {
  #open = new Map<string, { finding: Finding; problem: Problem; shown: boolean; firstAt: number; seenAt: number }>();
  readonly #silences: Silence[];
  readonly #confirmSeconds: number;

  /** With `debounce`, what rests on a live probe is shown only once it has lasted for `confirmSeconds`. */
  constructor(silences: Silence[], debounce = false, confirmSeconds = 15) {
    this.#silences = silences;
    this.#confirmSeconds = debounce ? confirmSeconds : 0;
  }

  enter(results: CheckResult[], now: number): Entries {
    const before = this.#open;
    const entries: Entries = { findings: [], problems: new Map(), changes: [], unconfirmed: false };
    this.#open = new Map();

    for (const { id: check, problems } of results) {
      for (const problem of problems.toSorted(bySeverity)) {
        const id = idOf(check, problem.subject);
        if (this.#open.has(id)) continue;
        const earlier = before.get(id);
        const finding = this.#finding(id, check, problem, earlier?.finding.since ?? timestamp(now), now);
        const firstAt = earlier?.firstAt ?? now;
        const shown = !problem.probed || earlier?.shown === true || !isWithin(this.#confirmSeconds, now, firstAt);
        this.#open.set(id, { finding, problem, shown, firstAt, seenAt: now });
        entries.unconfirmed ||= !shown;
        if (!shown) continue;
        entries.findings.push(finding);
        entries.problems.set(id, problem);
        if (!earlier?.shown || isNews(earlier.finding, finding)) entries.changes.push({ kind: 'appeared', finding });
      }
    }

    for (const [id, entry] of before) {
      if (this.#open.has(id) || !entry.shown) continue;
      // A check that could not look has not seen the fault go.
      const { blind, undecided } = results.find((result) => result.id === entry.finding.check) ?? {};
      if (!blind && (undecided === undefined || !isWithin(DOUBT_SECONDS, now, entry.seenAt))) {
        entries.changes.push({ kind: 'cleared', finding: entry.finding });
        continue;
      }
      const { check, since } = entry.finding;
      const finding = {
        ...this.#finding(id, check, entry.problem, since, now),
        lastConfirmed: timestamp(entry.seenAt),
      };
      this.#open.set(id, { ...entry, finding });
      entries.findings.push(finding);
      entries.problems.set(id, entry.problem);
      if (isNews(entry.finding, finding)) entries.changes.push({ kind: 'appeared', finding });
    }
    return entries;
  }

  #finding(id: string, check: string, problem: Problem, since: string, now: number): Finding {
    const { subject, severity, summary, impact, evidence, path } = problem;
    const { text, commands = [], persist = [], undo = [] } = problem.remedy;
    const silence = this.#silences.find(
      (it) => it.check === check && (it.subject ?? subject) === subject && !(Date.parse(it.expires ?? '') <= now),
    );
    return {
      ...{ id, check, subject, severity, summary, impact, evidence },
      ...(path && { path }),
      remedy: { text, commands, persist, undo },
      ...(silence && { silenced: { reason: silence.reason, expires: silence.expires } }),
      since,
    };
  }
}
