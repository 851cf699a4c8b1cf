import { shortList } from '../../probes/text.ts';
import { changeLines, changeTitle, type HistoryEntry, type NodeHistory } from '../history/entries.ts';
import { badge, block } from '../render/text.ts';
import { timestamp } from '../report.ts';
import { colour, plural, printable } from '../terminal.ts';
import type { Asked } from './survey.ts';

/** One push reaches many nodes within about this time. */
const TOGETHER_SECONDS = 60;
const MAX_NAMES = 10;

/** The first node's entry, with every node on which the same happened at about that time. */
export type SharedEntry = HistoryEntry & { nodes: string[] };

export interface Timeline {
  since: string;
  entries: SharedEntry[];
  nodes: { name: string; knownSince?: string; notice?: string; reason?: string }[];
}

const keyOf = (entry: HistoryEntry): string =>
  JSON.stringify(entry.kind === 'changed' ? [entry.section, entry.lines] : [entry.kind, entry.id, entry.severity]);

export function timelineOf(asked: Asked<NodeHistory>[], seconds: number, now: number): Timeline {
  const all = asked.flatMap(({ name, answer }) => answer?.entries.map((entry) => ({ name, entry })) ?? []);
  const entries: SharedEntry[] = [];
  const latest = new Map<string, SharedEntry>();
  for (const { name, entry } of all.sort((a, b) => Date.parse(a.entry.at) - Date.parse(b.entry.at))) {
    const same = latest.get(keyOf(entry));
    if (same && !same.nodes.includes(name) && Date.parse(entry.at) - Date.parse(same.at) <= TOGETHER_SECONDS * 1000) {
      same.nodes.push(name);
      continue;
    }
    const shared = { ...entry, nodes: [name] };
    entries.push(shared);
    latest.set(keyOf(entry), shared);
  }
  const nodes = asked.map(({ name, answer, reason }) => ({
    name,
    knownSince: answer?.knownSince,
    notice: answer?.notice,
    reason,
  }));
  return { since: timestamp(now - seconds * 1000), entries, nodes };
}

const nodesBlock = (nodes: string[]): string[] =>
  block(nodes.length === 1 ? 'node' : `${nodes.length} nodes`, [shortList(nodes, MAX_NAMES)]);

function entryText(entry: SharedEntry): string[] {
  const head = (label: string, text: string): string[] => [
    '',
    `${entry.at}  ${label}  ${colour.bold(printable(text))}`,
    ...nodesBlock(entry.nodes),
  ];
  if (entry.kind === 'changed') return [...head('CHANGED', changeTitle(entry)), ...block('lines', changeLines(entry))];
  if (entry.kind === 'cleared') return head(colour.green('CLEARED'), entry.summary);
  return [
    ...head(entry.silenced ? colour.dim('SILENCED') : badge(entry.severity), entry.summary),
    ...block('check', [entry.check]),
    ...block('subject', [entry.subject]),
    ...block('after', entry.after?.map((change) => `${changeTitle(change)} at ${change.at}`) ?? []),
  ];
}

/** One paragraph for each distinct text, with the nodes that it is true of. */
export function remarks(pairs: [node: string, text: string | undefined][], label: string): string[] {
  const texts = [...new Set(pairs.flatMap(([, text]) => text ?? []))];
  return texts.flatMap((text) => [
    '',
    `${label}  ${printable(text)}`,
    ...nodesBlock(pairs.filter((pair) => pair[1] === text).map(([node]) => node)),
  ]);
}

export function timelineText({ since, entries, nodes }: Timeline): string[] {
  const answered = nodes.filter(({ knownSince }) => knownSince !== undefined);
  const short = answered.filter(({ knownSince = '' }) => knownSince > since);
  const latest =
    short
      .map(({ knownSince }) => knownSince)
      .sort()
      .at(-1) ?? '';
  const starts = `The history starts later than was asked: ${short.length > 1 ? 'at the latest ' : ''}at ${latest}`;
  return [
    `${entries.length > 0 ? plural(entries.length, 'event') : 'Nothing appeared, cleared or changed'} on ${plural(answered.length, 'node')} since ${since}`,
    ...entries.flatMap(entryText),
    ...remarks(
      short.map(({ name }) => [name, starts]),
      'NOTE',
    ),
    ...remarks(
      nodes.map(({ name, notice }) => [name, notice]),
      'NOTE',
    ),
    ...remarks(
      nodes.map(({ name, reason }) => [name, reason && `No history: ${reason}`]),
      badge('unknown'),
    ),
  ];
}
