import type { Family } from '../address.ts';
import type { NextHop } from '../host/net/routing.ts';
import type { Hook, SetElement } from './packet.ts';
import type { PacketState } from './state.ts';

export interface Range {
  first: bigint;
  last: bigint;
}

/** A string is an interface's name, where a last `*` stands for any ending, or a symbol. */
export type Pattern = Range | string | Pattern[];

/** Asks the kernel whether a set that is too large to read holds this key. */
export type SetLookup = (key: string) => Promise<boolean>;

export interface IpSet {
  /** `['ip', 'port']` for hash:ip,port. */
  dimensions: string[];
  /** Missing for a set of ports or of sets. */
  family: Family | undefined;
  /** The most specific first, as the kernel tries them. */
  entries: { parts: Pattern[]; nomatch: boolean }[];
  /** For a large set, in place of its entries. */
  lookup?: SetLookup;
  /** For list:set: the names of its members, and the members once they are read. */
  memberNames: string[];
  members: (IpSet | undefined)[];
}

export type Side = 'src' | 'dst';

/** What rules ask about the node's addresses and routes. */
export interface Network {
  /** `local`, `unicast`, `broadcast`, `multicast`… With a device, only that one's addresses are local. */
  addressType(view: View, side: Side, device?: string): string | Unknown;
  /** The route toward one of the packet's addresses, from the other. */
  routeToward(
    view: View,
    side: Side,
    options: { mark: boolean; in?: string },
  ): { type: string; hops: NextHop[] } | Unknown;
  /** The address that MASQUERADE or REDIRECT puts in. */
  natAddress(packet: PacketState, kind: 'masquerade' | 'redirect'): bigint | undefined;
}

/** What a rule can look at. */
export interface View {
  packet: PacketState;
  hook: Hook;
  /** The rule is in a `bridge` table, where the interfaces are the bridge's ports. */
  frame?: boolean;
  network: Network;
  /** For each queue that has a program, whether it keeps up. Missing where that is not known. */
  queues?: Map<number, boolean>;
  /** Which of the rule's random outcomes is being followed. */
  draw: number;
  elements(name: string): SetElement[] | undefined;
  ipset(name: string): IpSet | undefined;
  /** For a large nftables set, which has no `elements`. */
  lookup(name: string): SetLookup | undefined;
  /** The lookup's answer. It is unknown the first time, and the walk then asks and runs the rule again. */
  holds(lookup: SetLookup, key: string): Truth;
}

export type Action =
  | { kind: 'accept' | 'return' | 'notrack' }
  /** `why` is for a rule whose text does not say that it drops. */
  | { kind: 'drop'; why?: string }
  /** `with` is in iptables' words, or `unknown`. */
  | { kind: 'reject'; with: string }
  | { kind: 'jump' | 'goto'; chain: string }
  | { kind: 'mark' | 'ctMark'; value: bigint | undefined }
  | { kind: 'dnat' | 'snat' | 'masquerade' | 'redirect'; address?: bigint; ports?: [first: number, last: number] }
  /** The packet cannot be followed beyond this. */
  | { kind: 'lost'; why: string };

/** `true` goes on to the rule's next statement, `false` to the next rule. */
export type Answer = boolean | Action;

/** What cannot be known. The tracer follows each of its outcomes. */
export class Unknown {
  readonly why: string;
  readonly outcomes: Answer[];

  constructor(why: string, outcomes: Answer[] = [true, false]) {
    this.why = why;
    this.outcomes = outcomes;
  }
}

/** Why a match on the socket's owner is unknown. */
export const BY_SENDER = 'it depends on the program that sends the packet';

export type Truth = boolean | Unknown;
export type Test = (view: View) => Truth;

/** One match or action of a rule, of any store. */
export type Statement = (view: View) => Answer | Unknown;

export const always: Test = () => true;
export const never: Test = () => false;

export function unknown(why: string, outcomes?: Answer[]): () => Unknown {
  const result = new Unknown(why, outcomes);
  return () => result;
}

/** A statement that may do anything to the packet's verdict. */
export function opaque(why: string): Statement {
  return unknown(why, [true, { kind: 'accept' }, { kind: 'drop' }]);
}

export function negate(truth: Truth, negated = true): Truth {
  return typeof truth === 'boolean' ? truth !== negated : truth;
}

export function some<T>(items: readonly T[], test: (item: T, index: number) => Truth): Truth {
  let result: Truth = false;
  for (const [index, item] of items.entries()) {
    const truth = test(item, index);
    if (truth === true) return true;
    if (truth !== false) result = truth;
  }
  return result;
}

export function every<T>(items: readonly T[], test: (item: T, index: number) => Truth): Truth {
  return negate(some(items, (item, index) => negate(test(item, index))));
}
