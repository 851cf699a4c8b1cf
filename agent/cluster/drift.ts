import { obtain } from '../../probes/memoized.ts';
import { firstOf, shortList } from '../../probes/text.ts';
import type { NodeSettings } from '../history/entries.ts';
import { badge, block } from '../render/text.ts';
import { colour, plural, printable } from '../terminal.ts';
import type { Asked } from './survey.ts';
import { remarks } from './timeline.ts';

const MAX_NAMES = 10;
const MAX_LINES = 12;

/** Nodes that differ from the others of their pool in the same way, in one section. */
export interface Drift {
  pool?: string;
  section: string;
  usual: { nodes: number; lines: string[] };
  odd: { nodes: string[]; lines: string[] };
}

export interface DriftReport {
  drifts: Drift[];
  /** `reason` says why a node, or a part of it, was not compared. `alone` is set for the only node of its pool. */
  nodes: { name: string; pool?: string; alone?: boolean; reason?: string }[];
}

/** Which setting a line is about: the part before its value, or else the line without its numbers and addresses. */
const settingOf = (line: string): string => /^.*?(?=: | = )/.exec(line)?.[0] ?? line.replace(/\S*\d\S*/g, '#');

function grouped<T>(items: T[], keyOf: (item: T) => string): Map<string, T[]> {
  const groups = new Map<string, T[]>();
  for (const item of items) obtain(groups, keyOf(item), () => []).push(item);
  return groups;
}

/** A setting has drifted where two thirds of the nodes agree on it. Of two nodes, the first stands for the usual. */
function driftsIn(section: string, nodes: { name: string; lines: string[] }[]): Drift[] {
  const settings = nodes.map(({ name, lines }) => ({ name, values: grouped(lines, settingOf) }));
  const drifts = new Map<string, Drift>();
  for (const setting of new Set(settings.flatMap(({ values }) => [...values.keys()]))) {
    const held = settings.map(({ name, values }) => ({ name, lines: values.get(setting) ?? [] }));
    const [usual = [], ...others] = [...grouped(held, ({ lines }) => lines.join('\n')).values()].sort(
      (a, b) => b.length - a.length,
    );
    if (nodes.length > 2 && usual.length * 3 < nodes.length * 2) continue;
    for (const odd of others) {
      const names = odd.map(({ name }) => name);
      const drift = obtain(drifts, `${usual.length} ${names.join()}`, () => ({
        section,
        usual: { nodes: usual.length, lines: [] },
        odd: { nodes: names, lines: [] },
      }));
      const [theirs = [], ours = []] = [usual[0]?.lines, odd[0]?.lines];
      const reordered = theirs.length === ours.length && theirs.every((line) => ours.includes(line));
      drift.usual.lines.push(...theirs.filter((line) => reordered || !ours.includes(line)));
      drift.odd.lines.push(...ours.filter((line) => reordered || !theirs.includes(line)));
    }
  }
  return [...drifts.values()];
}

export function driftOf(asked: (Asked<NodeSettings> & { pool?: string })[]): DriftReport {
  const pools = grouped(
    asked.filter(({ answer }) => answer),
    ({ pool = '' }) => pool,
  );
  const drifts = [...pools].flatMap(([pool, members]) => {
    const read = members.flatMap(({ name, answer }) =>
      (answer?.sections ?? [])
        .filter(({ error }) => error === undefined)
        .map((it) => ({ name, section: it.name, lines: it.lines })),
    );
    return [...grouped(read, ({ section }) => section)]
      .flatMap(([section, nodes]) => driftsIn(section, nodes))
      .map((drift) => ({ ...(pool && { pool }), ...drift }));
  });
  const nodes = asked.map(({ name, pool, answer, reason }) => {
    const unread = answer?.sections.find(({ error }) => error !== undefined);
    const alone = answer && pools.get(pool ?? '')?.length === 1;
    return { name, pool, ...(alone && { alone }), reason: unread ? `${unread.name}: ${unread.error ?? ''}` : reason };
  });
  return { drifts: drifts.sort((a, b) => a.odd.nodes.length - b.odd.nodes.length), nodes };
}

const have = (count: number): string => (count === 1 ? 'has' : 'have');

function oneDrift({ pool, section, usual, odd }: Drift): string[] {
  const shown = (lines: string[]): string[] =>
    lines.length > 0 ? firstOf(lines, MAX_LINES) : ['(nothing of the kind)'];
  return [
    '',
    colour.bold(printable(`${section}${pool === undefined ? '' : `, in the pool ${pool}`}`)),
    `  ${plural(usual.nodes, 'node')} ${have(usual.nodes)}`,
    ...block('', shown(usual.lines)),
    printable(`  ${shortList(odd.nodes, MAX_NAMES)} ${have(odd.nodes.length)}`),
    ...block('', shown(odd.lines), colour.yellow),
  ];
}

export function driftText({ drifts, nodes }: DriftReport): string[] {
  const odd = new Set(drifts.flatMap((drift) => drift.odd.nodes)).size;
  const tally =
    odd === 0 ? 'none is seen to differ from its peers' : `${odd} ${odd === 1 ? 'differs' : 'differ'} from the rest`;
  const hashed = drifts.some((drift) =>
    [...drift.usual.lines, ...drift.odd.lines].some((line) => line.includes(' with hash ')),
  );
  return [
    `${plural(nodes.length, 'node')}: ${tally}`,
    ...drifts.flatMap(oneDrift),
    ...remarks(
      nodes.map(({ name, alone }) => [name, alone ? 'No other node of the same pool can be compared' : undefined]),
      'NOTE',
    ),
    ...remarks(
      nodes.map(({ name, reason }) => [name, reason && `Not compared: ${reason}`]),
      badge('unknown'),
    ),
    ...(hashed
      ? ['', 'To see the rules, take a `nodenet snapshot` of two nodes and give both to `nodenet diff`.']
      : []),
  ];
}
