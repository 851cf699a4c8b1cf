import type { Evidence } from '../../finding.ts';
import { wordsOf } from '../../packet/iptables/words.ts';
import { type Rule, ruleLabel, toolOf } from '../../packet/rule.ts';
import { sh } from '../../shell.ts';
import { nftDelete } from './nft-commands.ts';

export function ruleEvidence(rule: Rule): Evidence {
  return { source: ruleLabel(rule), text: rule.text };
}

/** The words of an iptables rule after `-A CHAIN`. */
const specOf = ({ text, chain }: Rule): string[] => wordsOf(text.slice(`-A ${chain}`.length));

/** Names the rule by what it is, as its position may change before the command is run. */
export function deleteCommand(rule: Rule): string {
  const { store, table, chain, handle = 0 } = rule;
  return store === 'nftables'
    ? nftDelete(rule, [handle])
    : sh`${toolOf(rule)} -w -t ${table} -D ${chain} ${specOf(rule)}`;
}

/** Adds a copy of an iptables rule to the end of its chain. */
export function appendCommand(rule: Rule): string {
  return sh`${toolOf(rule)} -w -t ${rule.table} -A ${rule.chain} ${specOf(rule)}`;
}

/** Puts deleted iptables rules back where they were. */
export function restoreCommands(rules: Rule[]): string[] {
  return rules
    .filter(({ store }) => store !== 'nftables')
    .sort((a, b) => a.position - b.position)
    .map((rule) => sh`${toolOf(rule)} -w -t ${rule.table} -I ${rule.chain} ${rule.position} ${specOf(rule)}`);
}
