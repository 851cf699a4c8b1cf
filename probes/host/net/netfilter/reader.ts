import type { Family } from '../../../address.ts';
import { obtain } from '../../../memoized.ts';
import type { Cycle } from '../../source.ts';
import { readProc } from '../run.ts';
import { BUILT_IN, countLines, type Dump, isIncompatible, listRules, save } from './iptables.ts';
import { countElements, LargeTable, type LargeTableMemory, listsInBatches } from './large.ts';
import { type LegacyDump, saveLegacy } from './legacy.ts';
import type { TableListing, TableName } from './listing.ts';
import { type BaseChainObject, baseChainsIn, type KnownSets, Nft } from './nft.ts';

/** Above this many Service ports, reading the few chains that flows visit is cheaper than reading the table. */
const MANY_SERVICES = 1000;
const LINES_PER_SERVICE = 25;

/** Above this size, only the chains that are asked for are taken out of a legacy table's dump. */
const LONG_DUMP_BYTES = 2 ** 18;

/** Up to this size, nft gives a second opinion on a table of iptables-nft. */
const SECOND_OPINION_LINES = 2000;

/** A policy of DROP, or a rule that is neither in nor on the way to a chain of the kubelet or kube-proxy. */
const NOT_KUBERNETES = /^(-A (?!KUBE-|.* -j KUBE-)|(:|-P )\S+ DROP)/m;

const USES_SETS = /\{"(set|map|vmap)":|"right":"@/;

const BASE_CHAINS_SECONDS = 300;

const iptablesPriorities: Record<string, number[]> = {
  raw: [-300],
  mangle: [-150],
  nat: [-100, 100],
  filter: [0],
  security: [150],
};

/** What outlives a cycle, to make the next one cheap. */
export interface FirewallMemory {
  /** The tables that can grow large, and were small when last read. */
  small: Set<string>;
  /** The families that have had a long legacy table. */
  longDumps: Set<string>;
  /** The base chains of each family with a large table. They are kept because listing them is the most costly read. */
  baseChains: Map<string, { at: number; chains: BaseChainObject[] }>;
  largeTables: Map<string, LargeTableMemory>;
  sets: KnownSets;
}

const keyOf = ({ family, table }: TableName): string => `${family} ${table}`;
const isIptables = ({ family, table }: TableName): boolean =>
  family.startsWith('ip') && Object.hasOwn(iptablesPriorities, table);
const isBuiltIn = ({ chain }: BaseChainObject): boolean => BUILT_IN.includes(chain.name);

/** The table's other base chains stay, as chains that no hook calls. */
function withoutBuiltIn(objects: unknown[]): unknown[] {
  return objects.filter((object) => !baseChainsIn([object]).some(isBuiltIn));
}

/**
 * Whether nft wrote a table that iptables-nft also prints. That would drop the sets from its rules without a word, and
 * hide a built-in chain's priority. An extension, which nft cannot show, proves that iptables wrote a part.
 */
function isNative(objects: unknown[], table: string): boolean {
  const json = JSON.stringify(objects);
  const odd = baseChainsIn(objects).some(
    (it) => isBuiltIn(it) && !iptablesPriorities[table]?.includes(Number(it.chain.prio)),
  );
  const uncounted = json
    .split('{"rule":')
    .slice(1)
    .some((rule) => !rule.includes('{"counter":'));
  return !json.includes('{"xt":') && (odd || uncounted || USES_SETS.test(json));
}

/** One reading of the firewall. It picks the cheapest way that shows each table truly. */
export class Firewall {
  readonly #cycle: Cycle;
  readonly #memory: FirewallMemory;
  readonly #nft: Nft;
  readonly #largeTables = new Map<string, LargeTable>();
  readonly #answers = new Map<string, Promise<unknown>>();

  constructor(cycle: Cycle, memory: FirewallMemory) {
    this.#cycle = cycle;
    this.#memory = memory;
    this.#nft = new Nft(cycle);
  }

  tables(ipFamily: Family): Promise<TableListing[]> {
    const family = ipFamily === 'ipv4' ? 'ip' : 'ip6';
    return this.#once(family, async () => {
      const [legacy, others] = await Promise.all([this.#legacy(family), this.#nfTables(family)]);
      return [...others, ...legacy];
    });
  }

  bridgeTables(): Promise<TableListing[]> {
    return this.#once('bridge', async () => {
      const names = (await this.#once('tables', () => this.#nft.tables())).filter(({ family }) => family === 'bridge');
      return (await Promise.all(names.reverse().map((name) => this.#native(name)))).flat();
    });
  }

  iptablesChain(name: TableName, chain: string): Promise<string | undefined> {
    const read = async (): Promise<string | undefined> =>
      (await listRules(this.#cycle, name.family, name.table, chain)).text;
    return this.#once(`iptables ${keyOf(name)} ${chain}`, read);
  }

  async legacyChain({ family, table }: TableName, chain: string): Promise<string | undefined> {
    return (await this.#legacyDumps(family)).get(table)?.chain(chain);
  }

  nftChain(name: TableName, chain: string): Promise<unknown[] | undefined> {
    const large = this.#largeTables.get(keyOf(name));
    return this.#once(
      `chain ${keyOf(name)} ${chain}`,
      () => large?.chain(chain) ?? this.#nft.list('chain', name, chain),
    );
  }

  nftSet(name: TableName, set: string): Promise<unknown[] | undefined> {
    return this.#once(`set ${keyOf(name)} ${set}`, () => this.#nft.set(name, set, this.#memory.sets));
  }

  /** Asking iptables-legacy for a table would create it, so the kernel's list comes first. */
  #legacyDumps(family: string): Promise<Map<string, LegacyDump>> {
    return this.#once(`legacy ${family}`, async () => {
      const names = (await readProc(this.#cycle, `net/${family}_tables_names`))?.split('\n').filter(Boolean) ?? [];
      if (names.length === 0) return new Map<string, LegacyDump>();
      const { longDumps } = this.#memory;
      const dumps = await saveLegacy(this.#cycle, family, names, longDumps.has(family));
      if ([...dumps.values()].some(({ size }) => size >= LONG_DUMP_BYTES)) longDumps.add(family);
      return dumps;
    });
  }

  async #legacy(family: string): Promise<TableListing[]> {
    return [...(await this.#legacyDumps(family))].map(([table, dump]) => {
      const id = { store: 'iptables-legacy', family, table } as const;
      if (this.#cycle.options.whole === true || dump.size < LONG_DUMP_BYTES) return { ...id, text: dump.text() };
      return { ...id, text: BUILT_IN.map((chain) => dump.chain(chain)).join(''), partial: true };
    });
  }

  async #nfTables(family: string): Promise<TableListing[]> {
    // Of two hooks with one priority, the kernel runs the newer first.
    const names = (await this.#once('tables', () => this.#nft.tables()))
      .filter((name) => [family, 'inet', 'netdev', 'bridge'].includes(name.family))
      .reverse();
    const ofIptables = names.filter(isIptables);
    const listings = names.map(async (name) => {
      if (name.family === 'bridge') return [{ store: 'nftables', ...name } satisfies TableListing];
      if (!isIptables(name)) return this.#once(keyOf(name), () => this.#native(name));
      if (name.table === 'nat' && (await this.#hasLargeNat(family))) return this.#largeNat(name);
      if (await this.#isUnhooked(name, ofIptables))
        return [{ store: 'iptables-nft', ...name, text: '', partial: true } satisfies TableListing];
      return this.#iptables(name, await this.#dump(name, ofIptables));
    });
    return (await Promise.all(listings)).flat();
  }

  async #hasLargeNat(family: string): Promise<boolean> {
    const nat = { family, table: 'nat' };
    if (this.#cycle.options.whole === true || this.#memory.small.has(keyOf(nat))) return false;
    return countLines(await this.iptablesChain(nat, 'KUBE-SERVICES')) > MANY_SERVICES;
  }

  /** Beside a large table, listing even an empty one is slow. One that no hook calls is left to be read by chain. */
  async #isUnhooked({ family, table }: TableName, all: TableName[]): Promise<boolean> {
    // Only a list of base chains that is read just now can say so.
    if (this.#memory.baseChains.has(family) || !all.some((other) => other.table === 'nat')) return false;
    if (!(await this.#hasLargeNat(family))) return false;
    const chains = await this.#once(`chains ${family}`, () => this.#nft.baseChains(family));
    return !chains.some(({ chain }) => chain.table === table);
  }

  async #dump(name: TableName, all: TableName[]): Promise<Dump> {
    const scope = this.#cycle;
    const { family, table } = name;
    const large = all.some((other) => other.table === 'nat') && (await this.#hasLargeNat(family));
    const saved = large
      ? undefined
      : await this.#once(`save ${family}`, () => save(scope, family)).catch((error: unknown) => {
          if (!isIncompatible(error)) throw error;
        });
    const dump = saved?.get(table) ?? (await listRules(scope, family, table));
    if (table === 'nat') this.#remember(name, countLines(dump.text) < MANY_SERVICES * LINES_PER_SERVICE);
    return dump;
  }

  async #iptables(name: TableName, { text, shared }: Dump): Promise<TableListing[]> {
    if (text === undefined) return this.#native(name);
    const own: TableListing = { store: 'iptables-nft', ...name, text };
    const matters = NOT_KUBERNETES.test(text) && !text.includes('-A KUBE-POSTROUTING ');
    if (!shared && !(matters && countLines(text) <= SECOND_OPINION_LINES)) return [own];
    const [native] = await this.#native(name);
    if (!native?.objects) return [];
    const builtIn = baseChainsIn(native.objects).some(isBuiltIn);
    if (native.partial !== true && (isNative(native.objects, name.table) || (shared && !builtIn))) return [native];
    if (USES_SETS.test(JSON.stringify(native.objects))) own.objects = native.objects;
    return shared ? [own, { ...native, objects: withoutBuiltIn(native.objects) }] : [own];
  }

  async #largeNat(name: TableName): Promise<TableListing[]> {
    const chains = await this.#baseChains(name);
    const texts = await Promise.all(
      chains.map(async (it) => (isBuiltIn(it) ? this.iptablesChain(name, it.chain.name) : undefined)),
    );
    const objects = chains.filter((_, index) => texts[index] === undefined);
    const own: TableListing = { store: 'iptables-nft', ...name, text: texts.join(''), partial: true };
    return objects.length > 0 ? [own, { store: 'nftables', ...name, objects, partial: true }] : [own];
  }

  async #native(name: TableName): Promise<TableListing[]> {
    if (await this.#isLargeProxy(name)) return this.#largeProxy(name);
    const objects = await this.#nft.table(name);
    if (objects === undefined || objects === 'dormant') return [];
    if (objects === 'unprintable')
      return [{ store: 'nftables', ...name, objects: await this.#baseChains(name), partial: true }];
    if (name.table === 'kube-proxy') this.#remember(name, objects.length < MANY_SERVICES * LINES_PER_SERVICE);
    return [{ store: 'nftables', ...name, objects }];
  }

  async #largeProxy(name: TableName): Promise<TableListing[]> {
    const objects = await this.#baseChains(name);
    const batches = listsInBatches((await this.nftSet(name, 'service-ips')) ?? []);
    const names = objects.map(({ chain }) => chain.name);
    const table = new LargeTable(this.#nft, name, batches, names, this.#memory.largeTables.get(keyOf(name)));
    this.#largeTables.set(keyOf(name), table);
    this.#memory.largeTables.set(keyOf(name), table.memory);
    return [{ store: 'nftables', ...name, objects, partial: true }];
  }

  async #isLargeProxy(name: TableName): Promise<boolean> {
    if (name.table !== 'kube-proxy' || this.#cycle.options.whole === true || this.#memory.small.has(keyOf(name)))
      return false;
    return countElements((await this.nftSet(name, 'service-ips')) ?? []) > MANY_SERVICES;
  }

  async #baseChains({ family, table }: TableName): Promise<BaseChainObject[]> {
    const kept = this.#memory.baseChains.get(family);
    const isFresh = kept && performance.now() - kept.at < BASE_CHAINS_SECONDS * 1000;
    const own = (chains: BaseChainObject[]): BaseChainObject[] => chains.filter(({ chain }) => chain.table === table);
    if (isFresh && ['nat', 'kube-proxy'].includes(table) && own(kept.chains).length > 0) return own(kept.chains);
    const chains = await this.#once(`chains ${family}`, () => this.#nft.baseChains(family));
    this.#memory.baseChains.set(family, { at: performance.now(), chains });
    // A table that is made anew starts its handles and the names of its inline maps over, so its old fingerprints may match by mistake.
    this.#memory.largeTables.get(keyOf({ family, table }))?.decoded.clear();
    return own(chains);
  }

  #remember(name: TableName, small: boolean): void {
    if (small) this.#memory.small.add(keyOf(name));
    else this.#memory.small.delete(keyOf(name));
  }

  #once<T>(key: string, read: () => Promise<T>): Promise<T> {
    // eslint-disable-next-line @typescript-eslint/consistent-type-assertions -- the key names the question, and so its type
    return obtain(this.#answers, key, read) as Promise<T>;
  }
}
