import * as z from 'zod';
import { ToolError } from '../../io/tool.ts';
import { type Keeper, keepNothing } from '../../io/unchanged.ts';
import { runIn, type Scope } from '../run.ts';
import { type BaseChainObject, type TableName, tooLargeToList } from './listing.ts';
import { baseChainsOf, fingerprintsOf, hasTables, largeSetsOf } from './nf-tables.ts';

const document = z.object({ nftables: z.array(z.unknown()) });
const baseChain = z.object({ chain: z.looseObject({ table: z.string(), name: z.string(), hook: z.string() }) });
const namedTable = z
  .object({ table: z.object({ family: z.string(), name: z.string() }) })
  .transform(({ table }) => ({ family: table.family, table: table.name }));
const flaggedTable = z.object({ table: z.looseObject({}).refine((table) => 'flags' in table) });

const namedSet = z.union([
  z.object({ set: z.looseObject({ name: z.string() }) }),
  z.object({ map: z.looseObject({ name: z.string() }) }),
]);

/** Packets and timeouts change such a set's elements, and neither is a transaction. */
const CHANGES_BY_ITSELF = /"(timeout|dynamic|meter)"|"op": "(add|update|delete)"/;

type Kind = 'table' | 'chain' | 'set' | 'map';

export type KnownSets = Map<string, { text: string; objects: unknown[] }>;

const serviceSets = new Map<string, Kind>([
  ['service-ips', 'map'],
  ['cluster-ips', 'set'],
]);

/** Names go in as JSON, because nft's own syntax cannot quote them. */
function listing({ family, table }: TableName, kind: Kind, name?: string): object {
  return { list: { [kind]: name === undefined ? { family, name: table } : { family, table, name } } };
}

const request = (...commands: object[]): string => JSON.stringify({ nftables: commands });

/** Even for a terse listing, an older nft fetches every element, unless one of its commands lists a ruleset. */
const SKIP_ELEMENTS = { list: { ruleset: { family: 'arp' } } };

function unlessMissing(error: unknown): undefined {
  if (error instanceof ToolError && error.exitCode === 1 && error.stderr.includes('Error: No such file or directory'))
    return undefined;
  throw error;
}

function parse(text: string): unknown[] {
  try {
    return document.parse(JSON.parse(text)).nftables;
  } catch (cause) {
    throw new Error('nft printed something other than the expected JSON', { cause });
  }
}

/** In older releases, only nft's text form names the interfaces of an ingress chain. */
function withDevices(objects: unknown[], text: string): unknown[] {
  const heads = text.matchAll(
    /^\tchain (\S+) \{\n(?:\t\tcomment "[^"]*"\n)?\t\ttype \w+ hook ingress devices? (.*) priority/gm,
  );
  const devices = new Map([...heads].map(([, chain, names = '']) => [chain, names.match(/[^\s",={}]+/g)]));
  return objects.map((object) => {
    const chain = baseChainsIn([object])[0]?.chain;
    return chain && devices.has(chain.name) ? { chain: { ...chain, dev: devices.get(chain.name) } } : object;
  });
}

// How nft says that the kernel has no nf_tables.
const NO_NFTABLES = /Protocol not supported|Operation not supported|cache initialization failed: Invalid argument/;

export function baseChainsIn(objects: unknown[]): BaseChainObject[] {
  return objects.flatMap((object) => {
    const isChain = typeof object === 'object' && object !== null && 'chain' in object;
    return (isChain && baseChain.safeParse(object).data) || [];
  });
}

function needsText(objects: unknown[]): boolean {
  const flagged = objects.slice(0, 2).some((object) => flaggedTable.safeParse(object).success);
  return flagged || baseChainsIn(objects).some(({ chain }) => chain.hook === 'ingress' && chain.dev === undefined);
}

/** The commands of nft that nodenet runs. None changes anything. */
export class Nft {
  readonly #scope: Scope;
  readonly #keep: Keeper;
  readonly #whole: boolean;

  /** With `whole`, even the largest set is listed. */
  constructor(scope: Scope, keep = keepNothing, whole = true) {
    this.#scope = scope;
    this.#keep = keep;
    this.#whole = whole;
  }

  /** `list tables` fetches every rule in older releases, where `list flowtables` names each table and fetches none. */
  tables(): Promise<TableName[]> {
    return this.#keep('tables', () => this.#tables());
  }

  async #tables(): Promise<TableName[]> {
    // Most pods have no table, and the kernel can say so without two child processes.
    if (this.#scope.netns !== undefined && !(await hasTables(this.#scope).catch(() => true))) return [];
    try {
      const text = await this.#run(['list', 'flowtables']);
      const names = [...text.matchAll(/^table (\w+) (.+) \{$/gm)];
      if (names.length > 0) return names.map(([, family = '', table = '']) => ({ family, table }));
      if (text.trim() !== '') throw new Error('nft printed something other than a list of tables');
      // Only the JSON form tells an empty list from no answer.
      const listed = parse(await this.#run(['-j', 'list', 'tables']));
      return listed.flatMap((object) => namedTable.safeParse(object).data ?? []);
    } catch (error) {
      if (error instanceof ToolError && NO_NFTABLES.test(error.stderr)) return [];
      throw error;
    }
  }

  /** Returns `undefined` for what does not exist. */
  async list(kind: Kind, table: TableName, name?: string): Promise<unknown[] | undefined> {
    const large = kind === 'table' || kind === 'set' ? await this.#largeSets(table) : [];
    const isTerse = name === undefined ? large.length > 0 : large.includes(name);
    const first = isTerse && kind === 'table' ? [SKIP_ELEMENTS] : [];
    const args = ['-j', ...(isTerse ? ['-t'] : []), request(...first, listing(table, kind, name))];
    const read = async (): Promise<{ objects?: unknown[]; lasts: boolean }> => {
      const printed = await this.#run(args).catch(unlessMissing);
      const text = first.length > 0 ? printed?.slice(printed.indexOf('\n') + 1) : printed;
      // An older nft does not print the flag of a set that packets add to.
      return text === undefined
        ? { lasts: true }
        : { objects: parse(text), lasts: kind === 'chain' || (kind === 'table' && !CHANGES_BY_ITSELF.test(text)) };
    };
    const { objects } = await this.#keep(args.join(' '), read, ({ lasts }) => lasts);
    return objects && isTerse ? Promise.all(objects.map((object) => this.#filled(table, object, large))) : objects;
  }

  async #largeSets(table: TableName): Promise<string[]> {
    if (this.#whole || table.table === 'kube-proxy') return [];
    const large = await largeSetsOf(this.#scope, table).catch(() => undefined);
    const [refused] = large?.refused ?? [];
    if (refused !== undefined) throw tooLargeToList(`the set ${refused} of the nftables table ${table.table}`);
    return large?.asked ?? [];
  }

  /** A terse listing has no set's elements. This marks a large set as such, and lists any other. */
  async #filled(table: TableName, object: unknown, large: string[]): Promise<unknown> {
    const found = namedSet.safeParse(object).data;
    if (!found) return object;
    if ('set' in found && large.includes(found.set.name)) return { set: { ...found.set, large: true } };
    const [kind, { name }] = 'set' in found ? (['set', found.set] as const) : (['map', found.map] as const);
    return parse(await this.#run(['-j', request(listing(table, kind, name))])).at(-1);
  }

  /**
   * Returns a set or a map. For kube-proxy's large ones, it returns the same objects as last time if the text has not
   * changed, so that whatever was computed from them stays cached.
   */
  async set(table: TableName, name: string, known: KnownSets): Promise<unknown[] | undefined> {
    const kind = table.table === 'kube-proxy' ? serviceSets.get(name) : undefined;
    if (!kind) return (await this.list('map', table, name)) ?? this.list('set', table, name);
    const asked = request(listing(table, kind, name));
    const text = await this.#keep(asked, () => this.#run(['-j', asked]).catch(unlessMissing));
    if (text === undefined) known.delete(asked);
    else if (known.get(asked)?.text !== text) known.set(asked, { text, objects: parse(text) });
    return known.get(asked)?.objects;
  }

  /** One listing for each chain, or `undefined` if any does not exist. */
  async chains(table: TableName, names: string[]): Promise<unknown[][] | undefined> {
    const wanted = names.map((name) => listing(table, 'chain', name));
    // nft fetches only what the last command names, and this one names nothing.
    const last = { list: { flowtables: { family: table.family } } };
    const text = await this.#run(['-j', request(...wanted, last)]).catch(unlessMissing);
    const listings = text?.trimEnd().split('\n').slice(0, -1).map(parse);
    return listings?.length === names.length ? listings : undefined;
  }

  /**
   * Asked for a chain and a set together, an older nft fetches no other set. It then prints a rule that needs one without
   * that part, and complains. So this gives `undefined` unless the listing is complete.
   */
  async chainWithoutSets(table: TableName, chain: string, set: string): Promise<unknown[] | undefined> {
    const asked = request(listing(table, 'chain', chain), listing(table, 'set', set));
    const output = await runIn(this.#scope, 'nft', ['-j', '-t', asked]).catch(unlessMissing);
    return output?.stderr === '' ? parse(output.stdout.toString().split('\n')[0] ?? '') : undefined;
  }

  fingerprints(table: TableName, chains: string[]): Promise<Map<string, string>> {
    return fingerprintsOf(this.#scope, table, chains).catch(() => new Map());
  }

  /** In the other families a base chain may name links, which only nft is asked for. */
  baseChains(family: string): Promise<BaseChainObject[]> {
    const listed = (): Promise<BaseChainObject[]> => this.#listBaseChains(family);
    const isIp = family === 'ip' || family === 'ip6';
    return this.#keep(`base chains ${family}`, () =>
      isIp ? baseChainsOf(this.#scope, family).catch(listed) : listed(),
    );
  }

  /** Only the base chains are parsed: a large node has tens of thousands of others. */
  async #listBaseChains(family: string): Promise<BaseChainObject[]> {
    // The text form takes nft less memory, but comes a few bytes at a time, which costs more than all else here.
    const text = await this.#run(['-j', 'list', 'chains', family]);
    if (!/^\{"nftables": \[[^]*\]\}\s*$/.test(text))
      throw new Error('nft printed something other than the expected JSON');
    const found: unknown[] = [];
    for (let at = text.indexOf('"hook": '); at >= 0; at = text.indexOf('"hook": ', at + 1))
      found.push(JSON.parse(text.slice(text.lastIndexOf('{"chain": ', at), text.indexOf('}}', at) + 2)));
    return baseChainsIn(found);
  }

  /**
   * A whole table. nft 1.0.6 garbles the JSON of a table that has one flag, so the text form is asked whether it
   * is dormant, and `unprintable` means that the table must be read chain by chain.
   */
  async table(name: TableName): Promise<unknown[] | 'dormant' | 'unprintable' | undefined> {
    const objects = await this.list('table', name).catch((error: unknown) => {
      // A tool that hung or was killed would do so again.
      const stopped =
        error instanceof ToolError && error.exitCode === undefined && !/SIG(SEGV|ABRT)/.test(error.message);
      if (stopped || !(error instanceof Error)) throw error;
      return error;
    });
    if (objects === undefined || (Array.isArray(objects) && !needsText(objects))) return objects;
    // nft parses its arguments as commands.
    if (!/^[A-Za-z_][\w./-]*$/.test(name.table))
      throw new Error(`nft cannot be asked for the flags of a table named ${JSON.stringify(name.table)}`);
    const args = ['-t', 'list', 'table', name.family, name.table];
    const text = await this.#keep(args.join(' '), () => this.#run(args));
    const flags = /^table .*\n(?:\tcomment "[^"]*"\n)?\tflags (.*)/m.exec(text)?.[1];
    if (flags?.includes('dormant')) return 'dormant';
    if (Array.isArray(objects)) return withDevices(objects, text);
    if (flags === undefined) throw objects;
    return 'unprintable';
  }

  /** nft leaves out of a rule what it cannot decode, and says so only on standard error. */
  async #run(args: string[]): Promise<string> {
    const { stdout, stderr } = await runIn(this.#scope, 'nft', args);
    const complaint = stderr
      .split('\n')
      .find((line) => line.trim() !== '' && !/is managed by iptables-nft|^XT \w+ \S+ not found/.test(line));
    if (complaint !== undefined) throw new Error(`nft could not show every rule: ${complaint}`);
    return stdout.toString();
  }
}
