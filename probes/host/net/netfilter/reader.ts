import type { Family } from '../../../address.ts';
import { obtain } from '../../../memoized.ts';
import type { Keeper, Unchanged } from '../../io/unchanged.ts';
import type { Cycle } from '../../source.ts';
import { readProc } from '../run.ts';
import { BUILT_IN, countLines, type Dump, isIncompatible, listBesideLarge, listRules, save } from './iptables.ts';
import { countElements, LargeTable, type LargeTableMemory, listsInBatches } from './large.ts';
import { type LegacyDump, saveLegacy } from './legacy.ts';
import type { BaseChainObject, RefusedChain, TableListing, TableName } from './listing.ts';
import {
  hasExtensions,
  hasOddPriority,
  isBuiltIn,
  isIptables,
  isNative,
  policiesOf,
  rulesAmong,
  suspectsIn,
  usesSets,
  withoutBuiltIn,
} from './mixed.ts';
import { isOfIptablesAlone, rulesetVersion } from './nf-tables.ts';
import { baseChainsIn, type KnownSets, Nft } from './nft.ts';

/** Above this many Service ports, reading the few chains that flows visit is cheaper than reading the table. */
const MANY_SERVICES = 1000;
const LINES_PER_SERVICE = 25;

/** Above this size, only the chains that are asked for are taken out of a legacy table's dump. */
const LONG_DUMP_BYTES = 2 ** 18;

/** Up to this size, nft gives a second opinion on a table of iptables-nft. */
const SECOND_OPINION_LINES = 2000;

/** A policy of DROP, or a rule that is neither in nor on the way to a chain of the kubelet or kube-proxy. */
const NOT_KUBERNETES = /^(-A (?!KUBE-|.* -j KUBE-)|(:|-P )\S+ DROP)/m;

const BASE_CHAINS_SECONDS = 300;

/** iptables is asked about no more suspect chains of one table than this. */
const MAX_SUSPECTS = 10;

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
  /** What the tools have printed of nftables and iptables-nft since the last transaction. */
  printed: Unchanged;
}

const familyOf = (family: Family): string => (family === 'ipv4' ? 'ip' : 'ip6');
const keyOf = ({ family, table }: TableName): string => `${family} ${table}`;

/** One reading of the firewall. It picks the cheapest way that shows each table truly. */
export class Firewall {
  readonly #cycle: Cycle;
  readonly #memory: FirewallMemory;
  readonly #keep: Keeper;
  readonly #nft: Nft;
  readonly #largeTables = new Map<string, LargeTable>();
  /** nft's listing of each table, or of the part of it, that iptables would not print. */
  readonly #refused = new Map<string, { name: TableName; objects: unknown[] }>();
  readonly #withSets = new Set<string>();
  readonly #answers = new Map<string, Promise<unknown>>();

  constructor(cycle: Cycle, memory: FirewallMemory) {
    this.#cycle = cycle;
    this.#memory = memory;
    this.#keep = memory.printed.reading(() => rulesetVersion(cycle));
    this.#nft = new Nft(cycle, this.#keep, cycle.options.whole === true);
  }

  tables(ipFamily: Family): Promise<TableListing[]> {
    const family = familyOf(ipFamily);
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

  async refusedChains(ipFamily: Family): Promise<RefusedChain[]> {
    await this.tables(ipFamily);
    const found: RefusedChain[] = [];
    for (const { name, objects } of [...this.#refused.values()].filter((it) => it.name.family === familyOf(ipFamily)))
      for (const [chain, rules] of [...suspectsIn(objects)].slice(0, MAX_SUSPECTS))
        if ((await this.#printed(name, chain)) === undefined)
          found.push({ ...name, chain, objects: [{ chain: { name: chain } }, ...rules] });
    return found;
  }

  async iptablesChain(name: TableName, chain: string): Promise<string | undefined> {
    // iptables would print such a rule without its set.
    return this.#withSets.has(`${keyOf(name)} ${chain}`) ? undefined : this.#printed(name, chain);
  }

  #printed(name: TableName, chain: string): Promise<string | undefined> {
    const read = async (): Promise<string | undefined> =>
      (await listRules(this.#cycle, name.family, name.table, chain)).text;
    return this.#kept(`iptables ${keyOf(name)} ${chain}`, read);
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
      : await this.#kept(`save ${family}`, () => save(scope, family)).catch((error: unknown) => {
          if (!isIncompatible(error)) throw error;
        });
    const list = large ? listBesideLarge : listRules;
    const dump = saved?.get(table) ?? (await this.#kept(`iptables ${keyOf(name)}`, () => list(scope, family, table)));
    if (table === 'nat') this.#remember(name, countLines(dump.text) < MANY_SERVICES * LINES_PER_SERVICE);
    return dump;
  }

  async #iptables(name: TableName, { text, shared }: Dump): Promise<TableListing[]> {
    if (text === undefined) return this.#byChain(name);
    const own: TableListing = { store: 'iptables-nft', ...name, text };
    if (!shared && !(await this.#needsSecondOpinion(name, text))) return [own];
    const [native] = await this.#native(name);
    if (!native?.objects) return [];
    const builtIn = baseChainsIn(native.objects).some(isBuiltIn);
    if (native.partial !== true && (isNative(native.objects, name.table) || (shared && !builtIn))) return [native];
    if (usesSets(native.objects)) own.objects = native.objects;
    return shared ? [own, { ...native, objects: withoutBuiltIn(native.objects) }] : [own];
  }

  async #needsSecondOpinion(name: TableName, text: string): Promise<boolean> {
    const matters = NOT_KUBERNETES.test(text) && !text.includes('-A KUBE-POSTROUTING ');
    if (!matters || countLines(text) > SECOND_OPINION_LINES) return false;
    return !(await this.#kept(`alone ${keyOf(name)}`, () => isOfIptablesAlone(this.#cycle, name)).catch(() => false));
  }

  /** One rule of nft makes iptables refuse a whole table, but it still prints each chain that has no such rule. */
  async #byChain(name: TableName): Promise<TableListing[]> {
    const listings = await this.#native(name);
    const objects = listings[0]?.objects ?? [];
    this.#refused.set(keyOf(name), { name, objects });
    if (!hasExtensions(objects) || hasOddPriority(objects, name.table)) return listings;
    for (const { rule } of rulesAmong(objects).filter(usesSets)) this.#withSets.add(`${keyOf(name)} ${rule.chain}`);
    const own: TableListing = { store: 'iptables-nft', ...name, text: policiesOf(objects), objects, partial: true };
    const others = withoutBuiltIn(objects);
    return baseChainsIn(others).length > 0 ? [own, { store: 'nftables', ...name, objects: others }] : [own];
  }

  async #largeNat(name: TableName): Promise<TableListing[]> {
    const chains = await this.#baseChains(name);
    const texts = await Promise.all(
      chains.map(async (it) => (isBuiltIn(it) ? this.iptablesChain(name, it.chain.name) : undefined)),
    );
    const objects = chains.filter((_, index) => texts[index] === undefined);
    const refused = await Promise.all(objects.filter(isBuiltIn).map(({ chain }) => this.nftChain(name, chain.name)));
    this.#refused.set(keyOf(name), { name, objects: refused.flat() });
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
    // A kept listing may be older than the fingerprint that is taken now, and would then be believed for good.
    const table = new LargeTable(new Nft(this.#cycle), name, batches, names, this.#memory.largeTables.get(keyOf(name)));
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

  #kept<T>(key: string, read: () => Promise<T>): Promise<T> {
    return this.#once(key, () => this.#keep(key, read));
  }

  #once<T>(key: string, read: () => Promise<T>): Promise<T> {
    // eslint-disable-next-line @typescript-eslint/consistent-type-assertions -- the key names the question, and so its type
    return obtain(this.#answers, key, read) as Promise<T>;
  }
}
