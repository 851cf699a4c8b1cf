import type { Machine } from '../probes/host/host.ts';
import { withoutTraffic } from '../probes/host/quiet.ts';
import { allTables, loadFile } from '../probes/host/supposed/load.ts';
import { withLoaded } from '../probes/host/supposed/machine.ts';
import { type RuleFile, ruleFileOf } from '../probes/host/supposed/rule-file.ts';
import { openSandbox } from '../probes/host/supposed/sandbox.ts';
import { removedRules } from '../probes/node/rule-writers.ts';
import { limits } from '../probes/packet/limits.ts';
import { decodeText } from '../probes/text.ts';
import { readInput } from './input.ts';
import { block } from './render/text.ts';
import type { Report } from './report.ts';
import { colour, plural, printable } from './terminal.ts';

type Loads = NonNullable<Report['loaded']>;

async function readRuleFile(name: string): Promise<RuleFile> {
  const bytes = await readInput(name, limits.fileMiB);
  const file = ruleFileOf(name, decodeText(bytes));
  const raw = bytes.toString();
  const isSpaced = file.form.startsWith('ip') && /^[ \t]+[*:#C]|^COMMIT[ \t]/m.test(raw);
  if (isSpaced || (file.form !== 'nft-json' && /\r|\u00a0|^[\ufeff\ufffd]/.test(raw))) {
    const marks = 'a byte order mark, carriage returns or stray spaces';
    process.stderr.write(
      `nodenet: ${printable(name)} has ${marks}. It is judged without them, but the real tool may refuse it.\n`,
    );
  }
  return file;
}

/** The machine as it would be after loading the files in turn. It can be read until `signal` aborts. */
export async function supposeRules(
  real: Machine,
  names: string[],
  signal: AbortSignal,
): Promise<{ machine: Machine; loaded: Loads }> {
  let machine = withoutTraffic(real, 'the rules are only supposed, so no real traffic has met them');
  const loaded: Loads = [];
  for (const name of names) {
    const file = await readRuleFile(name);
    const node = machine.open(signal);
    const load = await loadFile(await openSandbox(signal), node, file);
    machine = withLoaded(machine, load);
    const removes = removedRules(await allTables(node), await allTables(machine.open(signal)));
    loaded.push({ file: name, command: load.command, removes });
  }
  return { machine, loaded };
}

export function loadedText(loaded: Loads): string[] {
  return loaded.flatMap(({ file, command, removes }) => [
    `${colour.bold(printable(`As if after ${command} ${file}`))}. Nothing was applied.`,
    ...removes.flatMap(({ owner, rules, comesBack, note }) =>
      block(comesBack ? 'returns' : 'lost', [`${plural(rules, 'rule')} of ${owner}: ${note}`]),
    ),
    '',
  ]);
}
