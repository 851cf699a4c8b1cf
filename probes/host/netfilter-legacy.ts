import { outputOf, programOf, rulesIn } from './netfilter-iptables.ts';
import { ToolError } from './tool.ts';

const NEWLINE = 0x0a;

/** One table of iptables-legacy-save, kept as bytes so that only the chains that are asked for are ever decoded. */
export class LegacyDump {
  readonly #program: string;
  readonly #bytes: Buffer;
  /** The chains are declared first. From here on come their rules, chain by chain. */
  readonly #firstRule: number;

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
    const start = this.#bisect(prefix) ?? this.#bytes.indexOf(`\n-A ${name} `, this.#firstRule - 1) + 1;
    let end = start;
    while (this.#compare(end, prefix) === 0) end = this.#nextLine(end);
    const lines = [this.#bytes.subarray(declared, this.#nextLine(declared)), this.#bytes.subarray(start, end)];
    return rulesIn(this.#program, Buffer.concat(lines));
  }

  /** libiptc prints the chains that are not built in sorted by name. What this misses is searched for in full. */
  #bisect(prefix: Buffer): number | undefined {
    let [low, high] = [this.#firstRule, this.size];
    while (low < high) {
      const line = this.#bytes.lastIndexOf(NEWLINE, ((low + high) >> 1) - 1) + 1;
      if (this.#compare(line, prefix) < 0) low = this.#nextLine(line);
      else high = line;
    }
    return this.#compare(low, prefix) === 0 ? low : undefined;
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
  signal: AbortSignal,
  family: string,
  tables: string[],
  wasLong: boolean,
): Promise<Map<string, LegacyDump>> {
  const program = `${programOf(family, 'legacy')}-save`;
  // It writes 4 KiB at a time, and waking for each costs more than all else that is done with a long dump.
  const buffered = wasLong ? outputOf(signal, 'stdbuf', ['-o256K', program]).catch(ifMissing) : undefined;
  const bytes = (await buffered) ?? (await outputOf(signal, program, []));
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
