import { isatty } from 'node:tty';
import picocolors from 'picocolors';
import { BadInput, codeOf } from '../probes/errors.ts';

const { NO_COLOR, FORCE_COLOR, TERM } = process.env;

export const colour = picocolors.createColors(
  FORCE_COLOR ? FORCE_COLOR !== '0' : !NO_COLOR && isatty(1) && TERM !== 'dumb',
);

// Control characters, and the marks that make text show in another order than it runs.
const unsafe = /[\p{Cc}\p{Bidi_Control}\u2028\u2029]/gu;
const escaped = (character: string): string => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`;

/** One line of text from the host, with nothing in it that a terminal would act on. Apply it before any colour. */
export function printable(text: string): string {
  return text.replaceAll('\t', ' ').replace(unsafe, escaped);
}

/** JSON.stringify leaves DEL, the C1 controls and the direction marks raw. */
export function toJson(value: unknown): string {
  return JSON.stringify(value, null, 2).replace(unsafe, (found) => (found === '\n' ? found : escaped(found)));
}

const writes: Promise<Error | null | undefined>[] = [];

/** Writes a command's result to standard output. */
export function output(content: string | Buffer): void {
  writes.push(new Promise((resolve) => process.stdout.write(content, resolve)));
}

/** Waits for all output, and rejects if some was lost. A reader that has seen enough, such as head, is no loss. */
export async function delivered(): Promise<void> {
  const failure = (await Promise.all(writes)).find(Boolean);
  if (failure && codeOf(failure) !== 'EPIPE') throw new BadInput(`cannot write the output: ${failure.message}`);
}

/** Writes lines that have already been made printable. */
export function print(lines: string | string[]): void {
  output(`${[lines].flat().join('\n')}\n`);
}

export function plural(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? '' : 's'}`;
}
