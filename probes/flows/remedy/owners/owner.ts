import type { Family } from '../../../address.ts';
import type { Evidence, Remedy } from '../../../finding.ts';
import type { Edit } from '../../../packet/edit.ts';
import type { BaseChain, Rule, Table } from '../../../packet/rule.ts';
import type { Branch } from '../../../packet/trace/branch.ts';
import type { Accept } from '../openings.ts';

/** Where a packet was dropped or rejected. */
export interface Site {
  family: Family;
  table: Table;
  base: BaseChain;
  /** Missing when the base chain's policy decided. */
  rule: Rule | undefined;
  branch: Branch;
}

/** A rule that a remedy adds, and where in the site's table. */
export interface Opening {
  site: Site;
  accept: Accept;
  chain: string;
  /** Missing at the end of the chain. */
  before: Rule | undefined;
}

/** One way to open a firewall, in the terms of some tool. */
export interface Method {
  /** What its commands would add to the ruleset, or `undefined` where it has no way to say this. */
  place: (site: Site, accept: Accept) => Promise<Opening | undefined>;
  /** What else its commands do to the ruleset. */
  edits?: (openings: Opening[]) => Edit[];
  /** It mends the rule itself, so it adds none, and its `text` is the whole advice. */
  mends?: boolean;
  /** `text` follows the list of what is allowed. `tag` is a word that marks what the remedy adds, so that undoing it takes no more. */
  render(openings: Opening[], tag: string): Required<Remedy>;
}

/** Whoever wrote a rule, and will write it again. */
export interface Owner {
  /** Missing when nothing claims the rule. */
  name?: string;
  evidence: Evidence;
  /** The best first. */
  methods: Method[];
  /** What to do when no method can be shown to work. */
  advice?: string;
}

export async function opening(
  site: Site,
  accept: Accept,
  chain: string,
  at: 'start' | 'end',
): Promise<Opening | undefined> {
  const rules = await site.table.rules(chain);
  return rules && { site, accept, chain, before: at === 'start' ? rules[0] : undefined };
}
