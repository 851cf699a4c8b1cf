import type { Host } from './host/host.ts';
import { obtain } from './memoized.ts';
import type { Settings } from './settings.ts';

/** Typed data about the node. */
export interface Fact<T> {
  /** `previous` is given to remembered facts only: the value from the last cycle that could read it. */
  read(host: Host, facts: Facts, previous: T | undefined): Promise<T>;
  remembered: boolean;
}

export function defineFact<T>(read: (host: Host, facts: Facts) => Promise<T>): Fact<T> {
  return { read, remembered: false };
}

/** A fact that builds on its own last value: a counter's rise, or a probe that once worked. */
export function defineRememberedFact<T>(read: Fact<T>['read']): Fact<T> {
  return { read, remembered: true };
}

/** The last value of each remembered fact. It outlives a cycle. */
export type Memory = Map<Fact<unknown>, unknown>;

/** One cycle's facts. Each is read at most once, however many checks ask. */
export class Facts {
  readonly #values = new Map<Fact<unknown>, Promise<unknown>>();
  readonly #host: Host;
  readonly #memory: Memory;
  readonly settings: Settings;

  constructor(host: Host, settings: Settings, memory: Memory = new Map()) {
    this.#host = host;
    this.#memory = memory;
    this.settings = settings;
  }

  /** Rejects with `Absent` when the fact does not apply here, and with any other error when it could not be read. */
  get<T>(fact: Fact<T>): Promise<T> {
    // eslint-disable-next-line @typescript-eslint/consistent-type-assertions -- stored under this very fact
    return obtain(this.#values, fact, () => this.#read(fact)) as Promise<T>;
  }

  /** For a fact that only adds knowledge. Never use it where the missing fact could hide a fault. */
  async ifKnown<T>(fact: Fact<T>): Promise<T | undefined> {
    return this.get(fact).catch(() => undefined);
  }

  async #read(fact: Fact<unknown>): Promise<unknown> {
    const value = await fact.read(this.#host, this, this.#memory.get(fact));
    if (fact.remembered) this.#memory.set(fact, value);
    return value;
  }
}
