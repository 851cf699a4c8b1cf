import type { Cycle } from './source.ts';

const MAX_FILE_BYTES = 64 * 2 ** 20;

export interface NumberedLine {
  /** From 1. */
  number: number;
  text: string;
}

export interface FirewallFileSource {
  /** The lines of a saved ruleset that tell who owns a rule, without comments, variables, and Service and policy chains. */
  savedFirewall(path: string): Promise<NumberedLine[] | undefined>;
}

const OF_KUBERNETES = /^(\[\d+:\d+\] )?(:|-A )(KUBE-|cali-)/;
const OF_IPTABLES = /^(\[\d+:\d+\]\s*)?([*:]\w|-[AIPN]\s|--(append|insert)\s|COMMIT$)/;
const OF_NFTABLES = /^(?!(re)?define\s).*\b(include|table|chain|drop|reject)\b/;

/** A `#` inside quotation marks starts no remark. */
function withoutComments(line: string): string {
  return line
    .replace(/(?<=\s(?:--)?comment\s+)("(?:[^"\\]|\\.)*"?|'[^']*'|[^\s;-][^\s;]*)/gs, '"…"')
    .replace(/("[^"]*")|#.*/gs, '$1')
    .trim();
}

export function firewallFileSource(): (cycle: Cycle) => FirewallFileSource {
  return ({ disk }) => ({
    async savedFirewall(path) {
      const lines = (await disk.text(path, MAX_FILE_BYTES))?.split('\n');
      return lines
        ?.map((line, index) => ({ number: index + 1, text: OF_KUBERNETES.test(line) ? '' : withoutComments(line) }))
        .filter(({ text }) => OF_IPTABLES.test(text) || OF_NFTABLES.test(text));
    },
  });
}
