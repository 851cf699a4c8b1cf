import { ToolError } from '../../io/tool.ts';
import type { Scope } from '../run.ts';
import { BUILT_IN, outputOf, programOf, rulesIn } from './iptables.ts';

const NEWLINE = 0x0a;
const builtInPrefixes = BUILT_IN.map((name) => Buffer.from(`-A ${name} `));

/** One table of iptables-legacy-save, kept as bytes so that only the chains that are asked for are ever decoded. */
export class LegacyDump {
  readonly #program: string;
  readonly #bytes: Buffer;
  /** The chains are declared first. From here on come their rules, chain by chain. */
  readonly #firstRule: number;
  #firstSorted: number | undefined;

  /** `bytes` run from `*table` up to the line `COMMIT`. */
  constructor(program: string, bytes: Buffer) {
    this.#program = program;
    this.#bytes = bytes;
    this.#firstRule = bytes.indexOf('\n-A ') + 1 || bytes.length;
  }

  get size(): number {
    return this.#bytes.length;
  }

  text(): string {
    return rulesIn(this.#program, this.#bytes);
  }

  /** A chain's declaration and rules, or `undefined` if there is none of that name. */
  chain(name: string): string | undefined {
    const declared = this.#bytes.subarray(0, this.#firstRule).indexOf(`\n:${name} `) + 1;
    if (declared === 0) return undefined;
    const prefix = Buffer.from(`-A ${name} `);
    // In a table that lacks a hook, an ordinary chain may have that hook's name.
    const builtIn = BUILT_IN.includes(name) ? this.#pastBuiltIn(prefix) : this.size;
    const isBuiltIn = this.#compare(builtIn, prefix) === 0;
    const start = isBuiltIn ? builtIn : this.#bisect(prefix);
    // `!` sorts just after the space that ends the name.
    let end = isBuiltIn ? start : this.#bisect(Buffer.from(`-A ${name}!`));
    while (this.#compare(end, prefix) === 0) end = this.#nextLine(end);
    const lines = [this.#bytes.subarray(declared, this.#nextLine(declared)), this.#bytes.subarray(start, end)];
    return rulesIn(this.#program, Buffer.concat(lines));
  }

  /** The built-in chains' rules come first. Returns the first line that starts with `prefix`, or else the one after them. */
  #pastBuiltIn(prefix?: Buffer): number {
    const startsWith = (line: number, start: Buffer | undefined): boolean =>
      !!start && this.#compare(line, start) === 0;
    let line = this.#firstRule;
    while (!startsWith(line, prefix) && builtInPrefixes.some((start) => startsWith(line, start)))
      line = this.#nextLine(line);
    return line;
  }

  /** libiptc sorts the other chains by name as it reads a table, in whatever order the kernel holds them. */
  #bisect(prefix: Buffer): number {
    let [low, high] = [(this.#firstSorted ??= this.#pastBuiltIn()), this.size];
    while (low < high) {
      const line = this.#bytes.lastIndexOf(NEWLINE, ((low + high) >> 1) - 1) + 1;
      if (this.#compare(line, prefix) < 0) low = this.#nextLine(line);
      else high = line;
    }
    return low;
  }

  #compare(line: number, prefix: Buffer): number {
    return -prefix.compare(this.#bytes, line, Math.min(line + prefix.length, this.size));
  }

  #nextLine(line: number): number {
    return this.#bytes.indexOf(NEWLINE, line) + 1;
  }
}

function ifMissing(error: unknown): undefined {
  if (error instanceof ToolError && error.missing) return undefined;
  throw error;
}

/** Without `-t`, iptables-save creates no table, and it never takes the xtables lock. */
export async function saveLegacy(
  scope: Scope,
  family: string,
  tables: string[],
  wasLong: boolean,
): Promise<Map<string, LegacyDump>> {
  const program = `${programOf(family, 'legacy')}-save`;
  // It writes 4 KiB at a time, and waking for each costs more than all else that is done with a long dump.
  const buffered = wasLong ? outputOf(scope, 'stdbuf', ['-o256K', program]).catch(ifMissing) : undefined;
  const bytes = (await buffered) ?? (await outputOf(scope, program, []));
  const dumps = new Map<string, LegacyDump>();
  // A table's head is found by its `*`, which is rare enough to search a long dump for.
  const heads: number[] = [];
  for (let at = bytes.indexOf('*'); at >= 0; at = bytes.indexOf('*', at + 1)) {
    if (at === 0 || bytes[at - 1] === NEWLINE) heads.push(at);
  }
  for (const [index, head] of heads.entries()) {
    const table = bytes.subarray(head, heads[index + 1]);
    const end = table.lastIndexOf('\nCOMMIT\n') + 1;
    if (end > 0)
      dumps.set(table.toString('utf8', 1, table.indexOf(NEWLINE)), new LegacyDump(program, table.subarray(0, end)));
  }
  const missing = tables.find((table) => !dumps.has(table));
  if (missing !== undefined) throw new Error(`${program} did not print the whole ${missing} table`);
  return dumps;
}
