import type { Options } from '../options.ts';
import { exitCodeOf, type Report } from '../report.ts';
import { print, toJson } from '../terminal.ts';
import { reportText } from './text.ts';

/** Returns the exit code that goes with it. */
export function printReport(report: Report, { output, verbose }: Pick<Options, 'output' | 'verbose'>): number {
  print(output === 'json' ? toJson(report) : reportText(report, verbose));
  return exitCodeOf(report.status);
}
