import { type Logger, pino, stdTimeFunctions } from 'pino';
import { Absent, messageOf } from '../../probes/errors.ts';
import { within } from '../../probes/host/io/clock.ts';
import { blindChecks } from '../check-summary.ts';
import type { ChangeEntry } from '../history/entries.ts';
import type { Change } from '../ledger.ts';
import { counts, type Report } from '../report.ts';
import { printable } from '../terminal.ts';

const MAX_BACKLOG_BYTES = 2 ** 20;

// A reader that is slow or gone, or a full disk, costs log lines and nothing else.
// pino's own destination would retry such a write for ever when the process exits.
function writeLine(line: string): void {
  if (process.stdout.writableLength < MAX_BACKLOG_BYTES) process.stdout.write(`${printable(line.trimEnd())}\n`);
}

/** One JSON object a line. A state that lasts is logged when it starts and when it ends, not every cycle. */
export class Log {
  readonly write: Logger;
  readonly #failing = new Set<string>();
  #blind = new Set<string>();

  constructor() {
    const options = {
      base: null,
      timestamp: stdTimeFunctions.isoTime,
      formatters: { level: (level: string) => ({ level }) },
    };
    this.write = pino(options, { write: writeLine });
  }

  cycle(report: Report, changes: Change[]): void {
    for (const { kind, finding } of changes) {
      const { id, check, severity, subject, summary, remedy, silenced } = finding;
      const appeared = kind === 'appeared';
      const line = { id, check, severity, subject, summary, ...(appeared && { remedy, silenced }) };
      this.write[appeared && counts(finding) ? 'warn' : 'info'](line, `finding ${kind}`);
    }
    const blind = blindChecks(report);
    for (const { id, reason } of blind)
      if (!this.#blind.delete(id)) this.write.warn({ check: id, reason }, 'check erred');
    for (const id of this.#blind) this.write.info({ check: id }, 'check recovered');
    this.#blind = new Set(blind.map(({ id }) => id));
  }

  changes(entries: ChangeEntry[]): void {
    for (const { at, section, lines, more, by } of entries)
      this.write.info({ at, lines, more, by }, `${section} changed`);
  }

  /** Runs a chore that may fail without harm to the rest. */
  async attempt(what: string, chore: () => Promise<void>): Promise<void> {
    try {
      await chore();
      if (this.#failing.delete(what)) this.write.info(`${what} works again`);
    } catch (error) {
      if (error instanceof Absent || this.#failing.has(what)) return;
      this.#failing.add(what);
      this.write.warn({ reason: messageOf(error) }, `${what} failed`);
    }
  }

  async close(): Promise<void> {
    const drained = new Promise((resolve) => process.stdout.write('', resolve));
    await within(1, 'writing the log', drained).catch(() => undefined);
  }
}
