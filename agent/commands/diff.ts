import { NotRecorded } from '../../probes/errors.ts';
import { checks, outlines } from '../../probes/registry.ts';
import { assemble } from '../assemble.ts';
import { openSnapshot } from '../context.ts';
import { observe, sampleCounters, withFacts } from '../cycle.ts';
import { type Difference, differences, readSections, type Sections } from '../history/sections.ts';
import { Ledger } from '../ledger.ts';
import type { Options } from '../options.ts';
import { colour, print, printable, toJson } from '../terminal.ts';

interface Side {
  file: string;
  node: string;
  checkedAt: string;
  sections: Sections;
}

interface Section {
  name: string;
  /** In order: `-` is only in the first snapshot, `+` only in the second. */
  changes: Difference[];
  /** Why the two could not be compared. */
  error?: string;
}

async function readSide(file: string): Promise<Side> {
  const context = await openSnapshot(file);
  return withFacts(context, { memory: await sampleCounters(context) }, async (facts) => {
    const { report } = assemble(await observe(facts, checks), new Ledger([]));
    const findings = [
      ...report.findings.map(({ severity, check, subject }) => `${severity} ${check}: ${subject}`),
      ...report.checks.filter(({ status }) => status === 'error').map(({ id }) => `unknown ${id}`),
    ];
    const sections: Sections = new Map([['findings', findings.sort()], ...(await readSections(outlines, facts))]);
    return { file, node: report.node, checkedAt: report.checkedAt, sections };
  });
}

function compare(name: string, first: Side, second: Side): Section {
  const [a = [], b = []] = [first, second].map(({ sections }) => sections.get(name));
  // An older release did not record what has been compared only since. That is no trouble.
  if (a instanceof NotRecorded || b instanceof NotRecorded) return { name, changes: [] };
  if (a instanceof Error) return { name, changes: [], error: `${first.file}: ${a.message}` };
  if (b instanceof Error) return { name, changes: [], error: `${second.file}: ${b.message}` };
  return { name, changes: differences(a, b) };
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
  const sections = [...a.sections.keys()]
    .map((name) => compare(name, a, b))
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
