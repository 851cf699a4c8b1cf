import type { Outline } from '../../probes/check.ts';
import type { Facts } from '../../probes/facts.ts';
import type { Notification } from '../../probes/host/net/netlink-watch.ts';
import { watched } from '../../probes/node/watched.ts';
import { outlines } from '../../probes/registry.ts';
import { shortList } from '../../probes/text.ts';
import { timestamp } from '../report.ts';
import type { ChangeEntry } from './entries.ts';
import { shortened } from './history.ts';
import { type Difference, differences, readSections, type Sections } from './sections.ts';

const MAX_LINES_A_SIDE = 6;
const MAX_WRITERS = 100;

const shared = ['sysctls', 'sysctls at boot', 'conntrack timeouts', "the kubelet's resolv.conf"];
const followed: Outline[] = [...watched, ...outlines.filter(({ name }) => shared.includes(name))];

/** Times of `performance.now()`, between which the sections were read. */
export interface Reading {
  start: number;
  end: number;
  sections: Sections;
}

type Writer = NonNullable<Notification['writer']> & { heard: number; at: number };

/** `start` is when the pass began, because a check may have read a part before this asks for it. */
export async function readFollowed(facts: Facts, start: number): Promise<Reading> {
  const sections = await readSections(followed, facts);
  return { start, end: performance.now(), sections };
}

/** A few lines of each side, so that a replaced ruleset shows some of the old and some of the new, and never all. */
function excerpt(changed: Difference[]): Pick<ChangeEntry, 'lines' | 'more'> {
  const seen = { '+': 0, '-': 0 };
  const shown = changed.filter(({ side }) => ++seen[side] <= MAX_LINES_A_SIDE);
  const lines = shown.map(({ side, text }) => shortened(`${side} ${text}`));
  return { lines, ...(shown.length < changed.length && { more: changed.length - shown.length }) };
}

/** Tells what differs from one reading of the node to the next, and who did it. */
export class ChangeFinder {
  readonly #known = new Map<string, { lines: string[]; start: number; end: number }>();
  #writers: Writer[] = [];

  hear({ routine, writer }: Notification): void {
    if (!writer) return;
    // kube-proxy's everyday work must not push out the one writer that matters.
    if (routine && this.#writers.length >= MAX_WRITERS / 2) return;
    this.#writers = [...this.#writers.slice(1 - MAX_WRITERS), { ...writer, heard: performance.now(), at: Date.now() }];
  }

  compare({ start, end, sections }: Reading): ChangeEntry[] {
    const entries: ChangeEntry[] = [];
    for (const [section, lines] of sections) {
      const before = this.#known.get(section);
      // Of two readings that overlap, neither is known to be the later.
      if (lines instanceof Error || (before && start < before.end)) continue;
      this.#known.set(section, { lines, start, end });
      const changed = before ? differences(before.lines, lines) : [];
      if (changed.length > 0) entries.push({ kind: 'changed', section, ...this.#origin(changed), ...excerpt(changed) });
    }
    this.#writers = this.#writers.filter(({ heard }) => heard > start);
    return entries;
  }

  /** A rule's line starts with its store, table and chain. The kernel names no writer of iptables-legacy. */
  #origin(changed: Difference[]): Pick<ChangeEntry, 'at' | 'by'> {
    const chains = new Set(changed.map(({ text }) => /^(?:nftables \S+|ip6?tables-nft) (\S+): /.exec(text)?.[1]));
    const writers = this.#writers.filter((writer) => writer.chains.some((chain) => chains.has(chain)));
    const names = [...new Set(writers.map(({ process }) => process))];
    return { at: timestamp(writers.at(-1)?.at ?? Date.now()), ...(names.length > 0 && { by: shortList(names, 3) }) };
  }
}
