import { obtain } from '../../memoized.ts';
import type { Model } from '../model.ts';
import type { SetElement } from '../packet.ts';
import type { Rule, Table } from '../rule.ts';
import { type IpSet, type SetLookup, type Truth, Unknown, type View } from '../statement.ts';
import { apply } from './apply.ts';

type SetView = Pick<View, 'elements' | 'ipset' | 'lookup' | 'holds'>;

interface NftSet {
  elements?: SetElement[];
  lookup?: SetLookup;
}

const notAsked = new Unknown('the set has not been asked');

/** The sets of one walk. A rule's statements cannot wait for the node, so all that they need is read before they run. */
export class Sets {
  readonly #model: Model;
  readonly #ofTables = new Map<Table, Map<string, NftSet>>();
  readonly #views = new Map<Table, SetView>();
  readonly #ipsets = new Map<string, IpSet | undefined>();
  /** What each large set was asked. The answer is missing until `load` has it. */
  readonly #answers = new Map<SetLookup, Map<string, boolean | undefined>>();

  constructor(model: Model) {
    this.#model = model;
  }

  of(table: Table): SetView {
    return obtain(this.#views, table, () => ({
      elements: (name) => this.#ofTables.get(table)?.get(name)?.elements,
      lookup: (name) => this.#ofTables.get(table)?.get(name)?.lookup,
      ipset: (name) => this.#ipsets.get(name),
      holds: (lookup, key) => this.#holds(lookup, key),
    }));
  }

  async load(table: Table, rule: Rule, views: View[]): Promise<void> {
    const own = obtain(this.#ofTables, table, () => new Map<string, NftSet>());
    let hasLarge = false;
    for (const name of rule.sets) {
      // Only nft's rules have handles, also in a table of iptables.
      if (rule.store === 'nftables' || rule.handle !== undefined)
        own.set(name, { elements: await table.elements(name), lookup: await table.lookup?.(name) });
      else this.#ipsets.set(name, await this.#model.ipset(name));
      const ipset = this.#ipsets.get(name);
      hasLarge ||= [own.get(name), ipset, ...(ipset?.members ?? [])].some((set) => set?.lookup);
    }
    if (!hasLarge) return;
    // This run only finds out which keys the rule asks about.
    for (const view of views) apply(rule, view);
    for (const [lookup, answers] of this.#answers)
      for (const [key, answer] of answers) answers.set(key, answer ?? (await lookup(key)));
  }

  #holds(lookup: SetLookup, key: string): Truth {
    const answers = obtain(this.#answers, lookup, () => new Map<string, boolean | undefined>());
    answers.set(key, answers.get(key));
    return answers.get(key) ?? notAsked;
  }
}
