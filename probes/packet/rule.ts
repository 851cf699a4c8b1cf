import type { Family } from '../address.ts';
import type { Endpoint, Hook, SetElement } from './packet.ts';
import type { SetLookup, Statement } from './statement.ts';

/** Plain `iptables` is a saved file that does not say which backend wrote it. */
export type Store = 'iptables-legacy' | 'iptables-nft' | 'iptables' | 'nftables';

export interface TableId {
  store: Store;
  /** In nft's words, also for iptables (`ip`) and ip6tables (`ip6`). */
  family: string;
  table: string;
}

export interface ChainId extends TableId {
  chain: string;
}

export interface BaseChain extends ChainId {
  hook: Hook;
  priority: number;
  type: 'filter' | 'nat' | 'route';
  policy: 'accept' | 'drop';
  /** For the ingress hook: the interfaces that it is attached to, where nft tells. */
  devices?: string[];
}

/** A rule's plain matches. Negated matches, sets and ranges are left out. */
export interface Selector {
  /** An address or a CIDR, as is `dst`. */
  src?: string;
  dst?: string;
  protocol?: string;
  sport?: number;
  dport?: number;
  /** An interface's name. A last `*` stands for any ending. */
  in?: string;
  out?: string;
}

export interface Rule extends ChainId {
  /** From 1, as iptables counts. A rule that an edit inserted has 0, and moves no other. */
  position: number;
  handle?: number;
  /** `-A CHAIN …` as iptables prints it, or the rule in nft's syntax. */
  text: string;
  comment?: string;
  /** What it does, in capitals in every store: ACCEPT, DROP, REJECT, RETURN, JUMP, GOTO, DNAT, MASQUERADE, VMAP… */
  target?: string;
  /** The chains that it names in a jump, a goto or an inline verdict map. */
  jumps: string[];
  /** The addresses that it names as the target of a DNAT, also in an inline map. */
  dnat: Endpoint[];
  selector: Selector;
  /** Its first statement lets through only packets with one address: `src` or `dst`, a space, and its number. */
  only?: string;
  /** The source range that it leaves out, as in `! -s 10.244.0.0/16`. */
  exceptSource?: string;
  /** It reads or writes the packet's mark. */
  usesMark?: boolean;
  /** It keeps conntrack away from the packet. */
  untracks?: boolean;
  /** The nftables sets and maps, or the ipsets, that it names. */
  sets: string[];
  /** It picks at random among this many outcomes. */
  draws?: number;
  statements: Statement[];
}

export interface Table extends TableId {
  baseChains: BaseChain[];
  /** Rejects when the chain cannot be read, and gives `undefined` when there is none of that name. */
  rules(chain: string): Promise<Rule[] | undefined>;
  /** Returns `undefined` when there is no such set or map. */
  elements(set: string): Promise<SetElement[] | undefined>;
  /** Returns `undefined` unless the set is so large that it has no `elements`. */
  lookup?(set: string): Promise<SetLookup | undefined>;
  /** Missing for a table so large that it is read chain by chain. */
  chainNames?: string[];
  /** Only its name is known, as of a `bridge` table in an older snapshot. */
  unread?: boolean;
}

export function nftFamilyOf(family: Family): string {
  return family === 'ipv4' ? 'ip' : 'ip6';
}

/** `iptables-legacy filter/FORWARD`, `ip6tables-nft nat/OUTPUT`, `nftables inet firewalld/filter_INPUT` */
export function chainLabel(id: ChainId): string {
  return `${tableLabel(id)}/${id.chain}`;
}

export function tableLabel({ store, family, table }: TableId): string {
  return store === 'nftables' ? `nftables ${family} ${table}` : `${toolOf({ store, family })} ${table}`;
}

/** The program that edits a table. */
export function toolOf({ store, family }: Pick<TableId, 'store' | 'family'>): string {
  if (store === 'nftables') return 'nft';
  return family === 'ip6' ? store.replace('iptables', 'ip6tables') : store;
}

export function ruleLabel(rule: Rule): string {
  return `${chainLabel(rule)} rule ${rule.position}${rule.handle === undefined ? '' : ` (handle ${rule.handle})`}`;
}

export function sameTable(a: TableId, b: TableId): boolean {
  return a.store === b.store && a.family === b.family && a.table === b.table;
}

export function sameRule(a: Rule, b: Rule): boolean {
  return a.position === b.position && a.chain === b.chain && sameTable(a, b);
}

/** Looks up a name that came from outside, and so could be `constructor`. */
export function entryOf<T>(table: Record<string, T>, name: string): T | undefined {
  return Object.hasOwn(table, name) ? table[name] : undefined;
}
