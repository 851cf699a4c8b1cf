export interface TableName {
  family: string;
  table: string;
}

/** One table, as its own tool prints it. */
export interface TableListing {
  store: 'iptables-legacy' | 'iptables-nft' | 'nftables';
  /** `ip`, `ip6`, `inet` or `netdev`; or `bridge`, whose rules only `bridgeTables` gives. */
  family: string;
  table: string;
  /** For the iptables stores: lines of iptables-save or `iptables -S`. */
  text?: string;
  /** The items of nft's JSON: for nftables, and beside `text` when nft added rules that iptables misprints. */
  objects?: unknown[];
  /** It is too large to read whole. Only its base chains are here, and the rest is asked for by name. */
  partial?: boolean;
}

/** The first line of a partial listing in which even the built-in chains' rules must be asked for by name. */
export const POLICIES_ONLY = '# policies only\n';

/** A chain of one of iptables' tables that iptables-nft will not read. */
export interface RefusedChain extends TableName {
  chain: string;
  /** The chain's item of nft's JSON, and those of the rules that iptables cannot have written. */
  objects: unknown[];
}

/** A base chain's item of nft's JSON. */
export interface BaseChainObject {
  chain: Record<string, unknown> & { table: string; name: string; hook: string };
}

/** The line that stands for the entries of an ipset that has too many to list. */
export const LARGE_IPSET = '# large\n';

/** A set that cannot be asked for one entry must be listed. With more entries than this, it would not fit in memory. */
export const MAX_LISTED_ENTRIES = 50_000;

export const tooLargeToList = (set: string): Error =>
  new Error(
    `${set} has more than about ${MAX_LISTED_ENTRIES.toLocaleString('en')} entries, which is the limit for one that cannot be asked for a single address`,
  );
