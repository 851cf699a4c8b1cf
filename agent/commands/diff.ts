import { diffArrays } from 'diff';
import type { Outline } from '../../probes/check.ts';
import { Absent, messageOf, NotRecorded } from '../../probes/errors.ts';
import { checks, outlines } from '../../probes/registry.ts';
import { assemble } from '../assemble.ts';
import { openSnapshot } from '../context.ts';
import { observe, sampleCounters, withFacts } from '../cycle.ts';
import { Ledger } from '../ledger.ts';
import type { Options } from '../options.ts';
import { colour, print, printable, toJson } from '../terminal.ts';

const MAX_EDITS = 2000;

interface Side {
  file: string;
  node: string;
  checkedAt: string;
  sections: Map<string, string[] | Error>;
}

interface Section {
  name: string;
  /** In order: `-` is only in the first snapshot, `+` only in the second. */
  changes: { side: '-' | '+'; text: string }[];
  /** Why the two could not be compared. */
  error?: string;
}

async function readSide(file: string): Promise<Side> {
  const context = await openSnapshot(file);
  return withFacts(context, { memory: await sampleCounters(context) }, async (facts) => {
    const { report } = assemble(await observe(facts, checks), new Ledger([]));
    const read = async (outline: Outline): Promise<[string, string[] | Error]> => [
      outline.name,
      await outline
        .lines(facts)
        .catch((error: unknown) =>
          error instanceof Absent && !(error instanceof NotRecorded) ? [] : new Error(`${file}: ${messageOf(error)}`),
        ),
    ];
    const findings = [
      ...report.findings.map(({ severity, check, subject }) => `${severity} ${check}: ${subject}`),
      ...report.checks.filter(({ status }) => status === 'error').map(({ id }) => `unknown ${id}`),
    ];
    const sections = new Map([['findings', findings.sort()], ...(await Promise.all(outlines.map(read)))]);
    return { file, node: report.node, checkedAt: report.checkedAt, sections };
  });
}

function compare(name: string, a: string[] | Error, b: string[] | Error): Section {
  if (a instanceof Error || b instanceof Error)
    return { name, changes: [], error: messageOf(a instanceof Error ? a : b) };
  // The order of rules matters. Aligning two lists with little in common takes too long, so those are compared as sets.
  const [inA, inB] = [new Set(a), new Set(b)];
  const parts = diffArrays(a, b, { maxEditLength: MAX_EDITS }) ?? [
    { added: false, removed: true, value: a.filter((line) => !inB.has(line)) },
    { added: true, removed: false, value: b.filter((line) => !inA.has(line)) },
  ];
  const changed = parts.filter(({ added, removed }) => added || removed);
  return {
    name,
    changes: changed.flatMap(({ added, value }) => value.map((text) => ({ side: added ? '+' : '-', text }))),
  };
}

function sectionText({ name, changes, error }: Section): string[] {
  const lines = changes.map(({ side, text }) =>
    (side === '-' ? colour.red : colour.green)(`${side} ${printable(text)}`),
  );
  return ['', colour.bold(name), ...(error === undefined ? lines : [`? not compared: ${printable(error)}`])];
}

/** Exits as diff(1) does: 0 for the same, 1 for different, 2 for trouble. */
export async function diff(fileA: string, fileB: string, { output }: Options): Promise<number> {
  const [a, b] = [await readSide(fileA), await readSide(fileB)];
  const sections = [...a.sections]
    .map(([name, lines]) => compare(name, lines, b.sections.get(name) ?? []))
    .filter(({ changes, error }) => changes.length > 0 || error !== undefined);

  if (output === 'json') {
    const [first, second] = [a, b].map(({ file, node, checkedAt }) => ({ file, node, checkedAt }));
    print(toJson({ schemaVersion: 1, a: first, b: second, sections }));
  } else {
    const title = ({ file, node, checkedAt }: Side): string => printable(`${file} (${node}, ${checkedAt})`);
    const body = sections.length > 0 ? sections.flatMap(sectionText) : ['', 'No difference that matters.'];
    print([`--- ${title(a)}`, `+++ ${title(b)}`, ...body]);
  }
  return sections.some(({ changes }) => changes.length > 0) ? 1 : sections.length > 0 ? 2 : 0;
}
