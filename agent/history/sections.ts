import { diffArrays } from 'diff';
import type { Outline } from '../../probes/check.ts';
import { Absent, messageOf, NotRecorded } from '../../probes/errors.ts';
import type { Facts } from '../../probes/facts.ts';

const MAX_EDITS = 2000;

/** Each outline's lines by its name, or why they could not be read. */
export type Sections = Map<string, string[] | Error>;

/** `-` is only in the first list, and `+` only in the second. */
export interface Difference {
  side: '-' | '+';
  text: string;
}

function failed(error: unknown): string[] | Error {
  if (error instanceof NotRecorded) return error;
  return error instanceof Absent ? [] : new Error(messageOf(error));
}

export async function readSections(outlines: Outline[], facts: Facts): Promise<Sections> {
  const read = outlines.map(async (outline) => [outline.name, await outline.lines(facts).catch(failed)] as const);
  return new Map(await Promise.all(read));
}

export const sameLines = (a: string[], b: string[]): boolean =>
  a.length === b.length && a.every((line, index) => line === b[index]);

/** The order of rules matters. Aligning two lists with little in common takes too long, so those are compared as sets. */
export function differences(a: string[], b: string[]): Difference[] {
  if (sameLines(a, b)) return [];
  const without = (lines: string[], others: Set<string>): string[] => lines.filter((line) => !others.has(line));
  const parts = diffArrays(a, b, { maxEditLength: MAX_EDITS }) ?? [
    { added: false, removed: true, value: without(a, new Set(b)) },
    { added: true, removed: false, value: without(b, new Set(a)) },
  ];
  return parts
    .filter(({ added, removed }) => added || removed)
    .flatMap(({ added, value }) => value.map((text) => ({ side: added ? '+' : '-', text })));
}
