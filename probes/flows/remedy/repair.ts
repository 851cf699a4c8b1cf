import { createHash } from 'node:crypto';
import type { Remedy } from '../../finding.ts';
import type { Edit } from '../../packet/edit.ts';
import { type Accept, covers, describeAccept } from './openings.ts';
import type { Method, Opening, Owner, Site } from './owners/owner.ts';

/** Packets that must get past a site. */
export interface Need {
  site: Site;
  accept: Accept;
}

const sameSite = (a: Need, b: Need): boolean =>
  a.site.family === b.site.family && a.site.base.chain === b.site.base.chain;
const samePlace = (a: Opening, b: Opening): boolean =>
  sameSite(a, b) && a.chain === b.chain && a.before?.position === b.before?.position;

function withoutCovered(openings: Opening[]): Opening[] {
  const replaces = (wide: Opening, narrow: Opening): boolean =>
    samePlace(wide, narrow) && covers(wide.accept, narrow.accept);
  return openings.filter(
    (it, index) => !openings.some((other, at) => replaces(other, it) && (at < index || !replaces(it, other))),
  );
}

/** One thing is a sentence, and several are a list. */
function allow(needs: Need[]): string {
  const items = [...new Set(needs.map(({ accept }) => describeAccept(accept)))];
  return items.length > 1 ? `Allow these:\n${items.map((it) => `- ${it}\n`).join('')}` : `Allow ${items.join()}. `;
}

/** The search for a remedy for one rule or policy. Each of the owner's methods is tried until one holds on the model. */
export class Repair {
  readonly owner: Owner;
  readonly #site: Site;
  readonly #methods: Method[];
  readonly #needs: Need[] = [];
  #openings: Opening[] = [];

  /** `skipped` is how many of the owner's methods are known to do harm. */
  constructor(owner: Owner, site: Site, skipped = 0) {
    this.owner = owner;
    this.#site = site;
    this.#methods = owner.methods.slice(skipped);
  }

  /** Adds the packets that are still stopped here. Returns false when there is nothing left to try. */
  async widen(needs: Need[]): Promise<boolean> {
    const first = this.#needs.length === 0;
    if (!first && this.#methods.length === 0) return false;
    const known = (need: Need, other: Need): boolean =>
      sameSite(need, other) &&
      need.site.branch.packet.in === other.site.branch.packet.in &&
      covers(other.accept, need.accept);
    const fresh = needs.filter((need) => !this.#needs.some((other) => known(need, other)));
    this.#needs.push(...fresh);
    // The method was given all this before, and it did not help.
    if (fresh.length === 0) this.#methods.shift();
    for (let [method] = this.#methods; method; this.#methods.shift(), [method] = this.#methods) {
      const { place } = method;
      const placed = await Promise.all(this.#needs.map(({ site, accept }) => place(site, accept)));
      this.#openings = withoutCovered(placed.filter((it) => it !== undefined));
      if (!placed.includes(undefined)) break;
    }
    return true;
  }

  /** The place of the method in use among the owner's, or `undefined` when none is left. */
  get attempt(): number | undefined {
    return this.#methods.length > 0 ? this.owner.methods.length - this.#methods.length : undefined;
  }

  /** The model's change if the rule or policy were not there at all. */
  get removal(): Edit {
    const { rule, base } = this.#site;
    return rule ? { kind: 'delete', rule } : { kind: 'insert', chain: base, accept: {} };
  }

  /** When no method is left, the rule is taken out of the model, to show what waits behind it. */
  get edits(): Edit[] {
    const [method] = this.#methods;
    if (!method) return [this.removal];
    const inserts = (method.mends ? [] : this.#openings).map(({ site, chain, before, accept }): Edit => ({
      kind: 'insert',
      chain: { ...site.base, chain },
      before: before?.position,
      accept,
    }));
    return [...inserts, ...(method.edits?.(this.#openings) ?? [])];
  }

  /** `proven`: with the edits laid over the model, none of its needs is stopped here any more. */
  remedy(subject: string, proven: boolean): Remedy {
    const [method] = this.#methods;
    if (!method || !proven) {
      const advice = this.owner.advice ?? 'No change could be shown to do that safely, so none is offered.';
      return { text: allow(this.#needs) + advice };
    }
    const what = allow(this.#openings);
    const tag = `nodenet-${createHash('sha256')
      .update(subject + what)
      .digest('hex')
      .slice(0, 6)}`;
    const rendered = method.render(this.#openings, tag);
    return method.mends ? rendered : { ...rendered, text: what + rendered.text };
  }
}
