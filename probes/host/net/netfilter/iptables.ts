import pLimit from 'p-limit';
import { ToolError } from '../../io/tool.ts';
import { runIn, type Scope } from '../run.ts';
import { fewChainsOf } from './nf-tables.ts';
import { oneLineEach } from './quoted.ts';

/** One table in the words of iptables-save or `iptables -S`. */
export interface Dump {
  /** Missing when iptables says that only nft can read the table. */
  text?: string;
  /** It also has base chains that only nft shows. */
  shared: boolean;
}

export const BUILT_IN = ['PREROUTING', 'INPUT', 'FORWARD', 'OUTPUT', 'POSTROUTING'];

export const programOf = (family: string, backend: 'legacy' | 'nft'): string =>
  `${family === 'ip6' ? 'ip6tables' : 'iptables'}-${backend}`;

/** Any other warning may mean that a rule is misprinted. */
const HARMLESS = /^(# Warning: ip6?tables-legacy tables present|\s*$)/;

// How iptables-nft says that it cannot read a table or chain that nft wrote.
const INCOMPATIBLE = /is incompatible, use 'nft'|Parsing nftables rule failed/;

export async function outputOf(scope: Scope, program: string, args: string[]): Promise<Buffer> {
  const { stdout, stderr } = await runIn(scope, program, args);
  const complaint = stderr.split('\n').find((line) => !HARMLESS.test(line));
  if (complaint !== undefined) throw new Error(`${program} could not show every rule: ${complaint}`);
  return oneLineEach(stdout);
}

export function rulesIn(program: string, output: Buffer): string {
  const text = output.toString();
  // With the flag `m`, a chain whose name holds U+2028 would end a line.
  const odd = /(?:^|\n)(?!-[APN] |[:*#]|COMMIT(?:\n|$)|\n|$)([^\n]{0,80})/.exec(text)?.[1];
  if (odd !== undefined) throw new Error(`${program} printed something other than rules: ${JSON.stringify(odd)}`);
  return text;
}

export const isIncompatible = (error: unknown): boolean =>
  error instanceof ToolError && INCOMPATIBLE.test(error.stderr);

/** Every table of iptables-nft. */
export async function save(scope: Scope, family: string): Promise<Map<string, Dump>> {
  const program = `${programOf(family, 'nft')}-save`;
  const text = rulesIn(program, await outputOf(scope, program, []));
  const dumps = new Map<string, Dump>();
  const shared = new Set<string>();
  const marks = /^(?:\*(\S+)|# Table `(\S+)' (is|contains) incompatible.*)$/gm;
  for (let mark = marks.exec(text); mark; mark = marks.exec(text)) {
    const [, table, named = '', how] = mark;
    if (table !== undefined) {
      const end = text.indexOf('\nCOMMIT\n', mark.index);
      if (end < 0) throw new Error(`the output of ${program} ends in the middle of the ${table} table`);
      dumps.set(table, { text: text.slice(mark.index, end), shared: shared.has(table) });
      marks.lastIndex = end;
    } else if (how === 'is') dumps.set(named, { shared: true });
    else shared.add(named);
  }
  return dumps;
}

/** A table or a chain of iptables-nft, which has no lock and creates nothing. */
export async function listRules(scope: Scope, family: string, table: string, chain?: string): Promise<Dump> {
  const program = programOf(family, 'nft');
  try {
    const text = rulesIn(
      program,
      await outputOf(scope, program, ['-t', table, '-S', ...(chain === undefined ? [] : [chain])]),
    );
    if (!/^-[PN] /m.test(text)) throw new Error(`${program} printed no chain of the ${table} table`);
    return { text, shared: text.includes("' contains incompatible base-chains") };
  } catch (error) {
    const missing = error instanceof ToolError && error.stderr.includes('No chain/target/match by that name');
    if (missing || isIncompatible(error)) return { shared: true };
    throw error;
  }
}

/** Kubernetes keeps these empty, and no rule leads to them. */
const MARKER_CHAINS = ['KUBE-KUBELET-CANARY', 'KUBE-PROXY-CANARY', 'KUBE-IPTABLES-HINT'];
const FEW_CHAINS = 30;

/**
 * A table that lies beside a large one. To list it whole, iptables fetches the chains of all tables, so one that has
 * few chains is put together from a listing of each.
 */
export async function listBesideLarge(scope: Scope, family: string, table: string): Promise<Dump> {
  const chains = await fewChainsOf(scope, { family, table }, [...BUILT_IN, ...MARKER_CHAINS], FEW_CHAINS).catch(
    () => undefined,
  );
  if (chains?.length && chains.every(({ name, hooked }) => hooked === BUILT_IN.includes(name))) {
    const parts = await pLimit(2).map(chains, ({ name }) => listRules(scope, family, table, name));
    if (parts.every(({ shared }) => !shared)) return { text: parts.map(({ text }) => text).join(''), shared: false };
  }
  return listRules(scope, family, table);
}

export function countLines(text = ''): number {
  let count = 0;
  for (let at = text.indexOf('\n'); at >= 0; at = text.indexOf('\n', at + 1)) count++;
  return count;
}
