import pLimit from 'p-limit';
import type { Family } from '../../../address.ts';
import { ToolError } from '../../io/tool.ts';
import type { Cycle } from '../../source.ts';
import { runIn, type Scope } from '../run.ts';
import type { RefusedChain, TableListing } from './listing.ts';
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
  /** A set or a map. */
  nftSet(family: string, table: string, name: string): Promise<unknown[] | undefined>;
  ipsetNames(): Promise<string[]>;
  /** As `ipset save` prints it. */
  ipset(name: string): Promise<string | undefined>;
  /** Makes the calls after it read the firewall again, except when it is read whole. */
  forgetFirewall(): Promise<void>;
}

const PARALLEL_READS = 4;

async function saveIpsets(scope: Scope, ...name: string[]): Promise<Map<string, string>> {
  try {
    const text = (await runIn(scope, 'ipset', ['save', ...name])).stdout.toString();
    // No check uses a comment, and one may hold a line break.
    const sets = text
      .replace(/ comment "[^"]*"/g, '')
      .split(/(?<=\n)(?=create )/)
      .filter(Boolean);
    return new Map(sets.map((set) => [set.split(' ', 2)[1] ?? '', set]));
  } catch (error) {
    if (error instanceof ToolError && error.stderr.includes('does not exist')) return new Map();
    throw error;
  }
}

export function netfilterSource(): (cycle: Cycle) => NetfilterSource {
  const memory: FirewallMemory = {
    small: new Set(),
    longDumps: new Set(),
    baseChains: new Map(),
    largeTables: new Map(),
    sets: new Map(),
  };
  return (cycle) => {
    const { options } = cycle;
    const limit = pLimit(PARALLEL_READS);
    let firewall = new Firewall(cycle, memory);
    let ipsets: Promise<Map<string, string>> | undefined;
    const allIpsets = (): Promise<Map<string, string>> => (ipsets ??= saveIpsets(cycle));
    return {
      firewallTables: (family) => firewall.tables(family),
      bridgeTables: () => firewall.bridgeTables(),
      refusedChains: (family) => firewall.refusedChains(family),
      iptablesChain: (family, table, chain) => limit(() => firewall.iptablesChain({ family, table }, chain)),
      legacyChain: (family, table, chain) => firewall.legacyChain({ family, table }, chain),
      nftChain: (family, table, chain) => limit(() => firewall.nftChain({ family, table }, chain)),
      nftSet: (family, table, name) => limit(() => firewall.nftSet({ family, table }, name)),
      ipsetNames: async () => [...(await allIpsets()).keys()],
      ipset: async (name) => (await (options.whole ? allIpsets() : limit(saveIpsets, cycle, name))).get(name),
      forgetFirewall() {
        memory.baseChains.clear();
        if (!options.whole) firewall = new Firewall(cycle, memory);
        return Promise.resolve();
      },
    };
  };
}
