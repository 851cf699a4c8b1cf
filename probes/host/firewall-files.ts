import type { Cycle } from './source.ts';

const MAX_FILE_BYTES = 64 * 2 ** 20;

export interface NumberedLine {
  /** From 1. */
  number: number;
  text: string;
}

export interface FirewallFileSource {
  /** A saved ruleset, without blank lines, remarks, and the Service and policy chains that were saved along with it. */
  savedFirewall(path: string): Promise<NumberedLine[] | undefined>;
}

const leftOut = /^($|#|(\[\d+:\d+\] )?(:|-A )(KUBE-|cali-))/;

export function firewallFileSource(): (cycle: Cycle) => FirewallFileSource {
  return ({ disk }) => ({
    async savedFirewall(path) {
      const lines = (await disk.text(path, MAX_FILE_BYTES))?.split('\n');
      return lines
        ?.map((line, index) => ({ number: index + 1, text: line.trim() }))
        .filter(({ text }) => !leftOut.test(text));
    },
  });
}
