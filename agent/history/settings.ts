import type { Facts } from '../../probes/facts.ts';
import { firewallOutline } from '../../probes/node/packet-model.ts';
import { hostChainDigests } from '../../probes/packet/outline.ts';
import { outlines } from '../../probes/registry.ts';
import type { NodeSettings } from './entries.ts';
import { shortened } from './history.ts';
import { readSections, sameLines } from './sections.ts';

const MAX_LINES = 500;

let last: { lines: string[]; digests: string[] } | undefined;

function digestsOf(lines: string[]): string[] {
  if (!last || !sameLines(last.lines, lines)) last = { lines, digests: hostChainDigests(lines) };
  return last.digests;
}

/** The same outlines that `diff` compares. HTTP never shows a whole ruleset, so each chain becomes a hash. */
export async function readSettings(facts: Facts): Promise<NodeSettings['sections']> {
  return [...(await readSections(outlines, facts))].map(([name, read]) => {
    if (read instanceof Error) return { name, lines: [], error: read.message };
    const lines = name === firewallOutline.name ? digestsOf(read) : read;
    if (lines.length > MAX_LINES) return { name, lines: [], error: `it has more than ${MAX_LINES} lines` };
    return { name, lines: lines.map(shortened) };
  });
}
