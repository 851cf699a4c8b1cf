import type { Evidence } from '../../probes/finding.ts';
import type { Change } from '../ledger.ts';
import { type Report, timestamp } from '../report.ts';
import {
  type ChangeEntry,
  changeLines,
  changeTitle,
  type HistoryEntry,
  type NodeHistory,
  type NodeSettings,
} from './entries.ts';

const MAX_ENTRIES = 500;
const MAX_CHANGES_BEFORE = 3;
const MAX_TEXT = 500;
/** A probe must fail for a while before it is a finding, so its cause may lie a cycle or two back. */
const JUST_BEFORE_SECONDS = 90;

/** A piece cut from a long string would keep all of that string alive, so this makes a copy. */
export const shortened = (text: string): string =>
  Buffer.from(text.length > MAX_TEXT ? `${text.slice(0, MAX_TEXT)}…` : text).toString();

/** What appeared, cleared and changed on this node, as far back as a fixed number of entries reaches. */
export class History {
  /** Why changes are seen only at the interval. */
  notice: string | undefined;
  /** The node's settings at the last cycle. */
  settings: NodeSettings | undefined;

  readonly #entries: HistoryEntry[] = [];
  /** For each open finding, what changed just before it. */
  readonly #before = new Map<string, ChangeEntry[]>();
  #start: { node: string; knownSince: string } | undefined;

  /** Returns `undefined` before the first cycle. Without `seconds`, it gives all that is kept. */
  view(seconds = Infinity, now = Date.now()): NodeHistory | undefined {
    const entries = this.#entries.filter(({ at }) => Date.parse(at) + 1000 > now - seconds * 1000);
    return this.#start && { schemaVersion: 1, ...this.#start, notice: this.notice, entries };
  }

  noteChanges(changes: ChangeEntry[]): void {
    for (const change of changes) this.#add(change);
  }

  /**
   * Returns the report with each finding's evidence of what changed just before it. `at` is when the report was finished:
   * a slow cycle can see a change that came seconds after it began.
   */
  noteFindings(report: Report, changes: Change[], at = report.checkedAt): Report {
    this.#start ??= { node: report.node, knownSince: at };
    for (const { kind, finding } of changes) {
      const { id, check, severity, subject, summary, silenced } = finding;
      if (kind === 'cleared') this.#before.delete(id);
      // No change to the network explains what is wrong with an image.
      else if (!this.#before.has(id) && !check.startsWith('image.')) this.#before.set(id, this.#justBefore(at));
      const after = this.#before.get(id);
      this.#add({
        ...{ kind, at, id, check, severity, subject: shortened(subject), summary: shortened(summary) },
        ...(silenced && { silenced: true }),
        ...(after?.length && { after }),
      });
    }
    const toEvidence = (change: ChangeEntry): Evidence => ({
      source: `just before, at ${change.at}, ${changeTitle(change)}`,
      text: changeLines(change).join('\n'),
    });
    const findings = report.findings.map((finding) => ({
      ...finding,
      evidence: [...finding.evidence, ...(this.#before.get(finding.id) ?? []).map(toEvidence)],
    }));
    return { ...report, findings };
  }

  /** The last change, and those that came with it. */
  #justBefore(time: string): ChangeEntry[] {
    const within = (seconds: number, end: string, { at }: ChangeEntry): boolean =>
      Date.parse(end) - Date.parse(at) <= seconds * 1000;
    const recent = this.#entries
      .filter((it) => it.kind === 'changed')
      .filter((it) => within(JUST_BEFORE_SECONDS, time, it));
    return recent.filter((it) => within(1, recent.at(-1)?.at ?? time, it)).slice(-MAX_CHANGES_BEFORE);
  }

  #add(entry: HistoryEntry): void {
    this.#entries.splice(this.#entries.findLastIndex(({ at }) => at <= entry.at) + 1, 0, entry);
    const forgotten = this.#entries.length > MAX_ENTRIES ? this.#entries.shift() : undefined;
    if (forgotten && this.#start) this.#start.knownSince = timestamp(Date.parse(forgotten.at) + 1000);
  }
}
