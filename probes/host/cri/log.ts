import * as z from 'zod';
import type { Disk } from '../io/disk.ts';
import { redact } from '../redact.ts';
import { embeddedJson } from './objects.ts';

const TAIL_BYTES = 32 * 1024;
const LINES_KEPT = 3;
const complaint = /^[EF]\d{4} |error|fatal|panic|fail|cannot|unable/i;

/** One run of a container. The kubelet numbers them from 0. */
export interface ContainerRun {
  namespace: string;
  pod: string;
  uid: string;
  container: string;
  attempt: number;
}

const field = z.string().optional().catch(undefined);
const structured = embeddedJson(z.object({ log: field, msg: field, message: field, err: field, error: field }));

/** The words of a line in the CRI's format or in Docker's, which a program may itself have written as JSON. */
function wordsOf(line: string): string {
  const text = line.replace(/^\S+ std(out|err) [FP] /, '');
  if (!text.startsWith('{')) return text;
  try {
    return Object.values(structured.parse(text)).filter(Boolean).join(': ');
  } catch {
    return text;
  }
}

/** The last lines of a run's log that tell of an error, or else its very last lines. */
export async function lastWords(disk: Disk, run: ContainerRun): Promise<string[] | undefined> {
  const path = `/var/log/pods/${run.namespace}_${run.pod}_${run.uid}/${run.container}/${run.attempt}.log`;
  const tail = await disk.tail(path, TAIL_BYTES);
  if (!tail) return undefined;
  // A line that was cut may have lost the name that marks its secret.
  const whole = tail
    .toString()
    .split('\n')
    .slice(tail.length < TAIL_BYTES ? 0 : 1);
  const lines = whole.map(wordsOf).filter((line) => line.trim() !== '');
  const errors = lines.filter((line) => complaint.test(line));
  return (errors.length > 0 ? errors : lines).slice(-LINES_KEPT).map(redact);
}
