import type { Flight } from './state.ts';
import type { IpSet } from './iptables/ipset.ts';
import type { Network } from './route/network.ts';
import type { Hook, SetElement } from './rule.ts';

/** What a rule can look at. */
export interface View {
  flight: Flight;
  hook: Hook;
  network: Network;
  /** Which of the rule's random outcomes is being followed. */
  draw: number;
  elements(name: string): SetElement[] | undefined;
  ipset(name: string): IpSet | undefined;
}

export type Action =
  | { kind: 'accept' | 'drop' | 'return' | 'notrack' }
  /** `with` is in iptables' words. */
  | { kind: 'reject'; with: string }
  | { kind: 'jump' | 'goto'; chain: string }
  | { kind: 'mark' | 'ctMark'; value: bigint | undefined }
  | { kind: 'dnat' | 'snat' | 'masquerade' | 'redirect'; address?: bigint; ports?: [first: number, last: number] }
  /** The packet cannot be followed beyond this. */
  | { kind: 'lost'; why: string };

/** `true` goes on to the rule's next statement, `false` to the next rule. */
export type Outcome = boolean | Action;

/** What cannot be known. The tracer follows each of its outcomes. */
export class Unknown {
  readonly why: string;
  readonly outcomes: Outcome[];

  constructor(why: string, outcomes: Outcome[] = [true, false]) {
    this.why = why;
    this.outcomes = outcomes;
  }
}

export type Truth = boolean | Unknown;
export type Test = (view: View) => Truth;

/** One match or action of a rule, of any store. */
export type Statement = (view: View) => Outcome | Unknown;

export const always: Test = () => true;
export const never: Test = () => false;

export function unknown(why: string, outcomes?: Outcome[]): () => Unknown {
  const result = new Unknown(why, outcomes);
  return () => result;
}

/** A statement that may do anything to the packet's verdict. */
export function opaque(why: string): Statement {
  return unknown(why, [true, { kind: 'accept' }, { kind: 'drop' }]);
}

export const queue = unknown('a program decides on the packets in this queue', [{ kind: 'accept' }, { kind: 'drop' }]);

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
