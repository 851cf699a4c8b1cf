import pLimit from 'p-limit';
import type { Family } from '../../../address.ts';
import { Unchanged } from '../../io/unchanged.ts';
import type { Cycle } from '../../source.ts';
import { ipsetHolds, saveIpsets, surveyIpsets } from './ipsets.ts';
import type { RefusedChain, TableListing } from './listing.ts';
import { setHolds } from './nf-tables.ts';
import { Firewall, type FirewallMemory } from './reader.ts';

/** A chain or a set that does not exist is `undefined`. */
export interface NetfilterSource {
  /** Returns the tables that are not dormant. Where base chains share a priority, an earlier table's is taken to run first. */
  firewallTables(family: Family): Promise<TableListing[]>;
  /** The same for the family `bridge`, whose tables `firewallTables` only names. */
  bridgeTables(): Promise<TableListing[]>;
  refusedChains(family: Family): Promise<RefusedChain[]>;
  /** Also `undefined` for a chain that only nft can read. */
  iptablesChain(family: string, table: string, chain: string): Promise<string | undefined>;
  legacyChain(family: string, table: string, chain: string): Promise<string | undefined>;
  nftChain(family: string, table: string, chain: string): Promise<unknown[] | undefined>;
  /** A set or a map. Here and in a table's listing, a large set of addresses has `large` in place of its elements. */
  nftSet(family: string, table: string, name: string): Promise<unknown[] | undefined>;
  /** Asks a large set. */
  nftSetHolds(family: string, table: string, name: string, address: string): Promise<boolean>;
  ipsetNames(): Promise<string[]>;
  /** As `ipset save` prints it, but a large one has `LARGE_IPSET` in place of its entries. */
  ipset(name: string): Promise<string | undefined>;
  /** Asks a large ipset. `entry` is in its own syntax: `10.96.0.1,tcp:443`. */
  ipsetHolds(name: string, entry: string): Promise<boolean>;
  /** Makes the calls after it read the firewall again, except when it is read whole or the kernel says that it has not changed. */
  forgetFirewall(): Promise<void>;
}

const PARALLEL_READS = 4;

export function netfilterSource(): (cycle: Cycle) => NetfilterSource {
  const memory: FirewallMemory = {
    small: new Set(),
    longDumps: new Set(),
    baseChains: new Map(),
    largeTables: new Map(),
    sets: new Map(),
    printed: new Unchanged(),
  };
  return (cycle) => {
    const { options } = cycle;
    const limit = pLimit(PARALLEL_READS);
    let firewall = new Firewall(cycle, memory);
    let ipsets: Promise<Map<string, string>> | undefined;
    const allIpsets = (): Promise<Map<string, string>> => (ipsets ??= saveIpsets(cycle));
    let survey: ReturnType<typeof surveyIpsets> | undefined;
    async function ipset(name: string): Promise<string | undefined> {
      const known = await (options.whole ? allIpsets() : (survey ??= surveyIpsets(cycle)));
      if (!known.has(name)) return undefined;
      const text = known.get(name);
      if (text instanceof Error) throw text;
      return text ?? (await limit(saveIpsets, cycle, name)).get(name);
    }
    return {
      firewallTables: (family) => firewall.tables(family),
      bridgeTables: () => firewall.bridgeTables(),
      refusedChains: (family) => firewall.refusedChains(family),
      iptablesChain: (family, table, chain) => limit(() => firewall.iptablesChain({ family, table }, chain)),
      legacyChain: (family, table, chain) => firewall.legacyChain({ family, table }, chain),
      nftChain: (family, table, chain) => limit(() => firewall.nftChain({ family, table }, chain)),
      nftSet: (family, table, name) => limit(() => firewall.nftSet({ family, table }, name)),
      nftSetHolds: (family, table, name, address) => setHolds(cycle, { family, table }, name, address),
      ipsetNames: async () => [...(await allIpsets()).keys()],
      ipset,
      ipsetHolds: (name, entry) => limit(ipsetHolds, cycle, name, entry),
      forgetFirewall() {
        memory.baseChains.clear();
        survey = undefined;
        if (!options.whole) firewall = new Firewall(cycle, memory);
        return Promise.resolve();
      },
    };
  };
}
