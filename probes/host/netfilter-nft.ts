import { z } from 'zod';
import { runTool, ToolError } from './tool.ts';

const document = z.object({ nftables: z.array(z.unknown()) });
const baseChain = z.object({ chain: z.looseObject({ table: z.string(), name: z.string(), hook: z.string() }) });
const flaggedTable = z.object({ table: z.object({ flags: z.union([z.string(), z.array(z.string())]) }) });

export type BaseChainObject = z.infer<typeof baseChain>;

export interface TableName {
  family: string;
  table: string;
}

const isMissing = (error: unknown): boolean =>
  error instanceof ToolError && error.exitCode === 1 && error.stderr.startsWith('Error: No such file or directory');

// How nft says that the kernel has no nf_tables.
const NO_NFTABLES = /Protocol not supported|Operation not supported|cache initialization failed: Invalid argument/;

export function baseChainsIn(objects: unknown[]): BaseChainObject[] {
  return objects.flatMap((object) => {
    const isChain = typeof object === 'object' && object !== null && 'chain' in object;
    return (isChain && baseChain.safeParse(object).data) || [];
  });
}

/** The commands of nft that nodenet runs. None changes anything. */
export class Nft {
  readonly #signal: AbortSignal;

  constructor(signal: AbortSignal) {
    this.#signal = signal;
  }

  /** `list tables` fetches every rule in older releases, where `list flowtables` names each table and fetches none. */
  async tables(): Promise<TableName[]> {
    for (const what of ['flowtables', 'tables']) {
      const text = await this.#run(['list', what]).catch((error: unknown) => {
        if (error instanceof ToolError && NO_NFTABLES.test(error.stderr)) return '';
        throw error;
      });
      const names = [...text.matchAll(/^table (\w+) (.+?)(?: \{.*)?$/gm)];
      if (names.length > 0) return names.map(([, family = '', table = '']) => ({ family, table }));
      if (text.trim() !== '') throw new Error('nft printed something other than a list of tables');
    }
    return [];
  }

  /** Gives `undefined` for what does not exist. Names go in as JSON, because nft's own syntax cannot quote them. */
  async list(
    kind: 'table' | 'chain' | 'set' | 'map',
    { family, table }: TableName,
    name?: string,
  ): Promise<unknown[] | undefined> {
    const object = name === undefined ? { family, name: table } : { family, table, name };
    try {
      return this.#parse(await this.#run(['-j', JSON.stringify({ nftables: [{ list: { [kind]: object } }] })]));
    } catch (error) {
      if (isMissing(error)) return undefined;
      throw error;
    }
  }

  /** Only the base chains are parsed: a large node has tens of thousands of others. */
  async baseChains(family: string): Promise<BaseChainObject[]> {
    const text = await this.#run(['-j', 'list', 'chains', family]);
    if (!/^\{"nftables": \[[^]*\]\}\s*$/.test(text))
      throw new Error('nft printed something other than the expected JSON');
    const found: unknown[] = [];
    for (let at = text.indexOf('"hook": '); at >= 0; at = text.indexOf('"hook": ', at + 1))
      found.push(JSON.parse(text.slice(text.lastIndexOf('{"chain": ', at), text.indexOf('}}', at) + 2)));
    return baseChainsIn(found);
  }

  /**
   * A whole table. nft before 1.0.7 garbles the JSON of a table that has one flag, so the text form is asked whether it
   * is dormant, and `unprintable` means that the table must be read chain by chain.
   */
  async table(name: TableName): Promise<unknown[] | 'dormant' | 'unprintable' | undefined> {
    const objects = await this.list('table', name).catch((error: unknown) =>
      error instanceof Error ? error : undefined,
    );
    const flagged =
      Array.isArray(objects) && objects.slice(0, 2).some((object) => flaggedTable.safeParse(object).success);
    if (!flagged && !(objects instanceof Error)) return objects;
    // A tool that hung or was killed would do so again.
    if (objects instanceof ToolError && objects.exitCode === undefined && !/SIG(SEGV|ABRT)/.test(objects.message))
      throw objects;
    const flags = /^table .*\n\tflags (.*)/m.exec(
      await this.#run(['-t', 'list', 'table', name.family, name.table]),
    )?.[1];
    if (flags?.includes('dormant')) return 'dormant';
    if (!(objects instanceof Error)) return objects;
    if (flags === undefined) throw objects;
    return 'unprintable';
  }

  /** nft leaves out of a rule what it cannot decode, and says so only on standard error. */
  async #run(args: string[]): Promise<string> {
    const { stdout, stderr } = await runTool(this.#signal, 'nft', args);
    const complaint = stderr
      .split('\n')
      .find((line) => line.trim() !== '' && !/is managed by iptables-nft|^XT \w+ \S+ not found/.test(line));
    if (complaint !== undefined) throw new Error(`nft could not show every rule: ${complaint}`);
    return stdout.toString();
  }

  #parse(text: string): unknown[] {
    try {
      return document.parse(JSON.parse(text)).nftables;
    } catch (cause) {
      throw new Error('nft printed something other than the expected JSON', { cause });
    }
  }
}
