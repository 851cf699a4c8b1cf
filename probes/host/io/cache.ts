const IDLE_SECONDS = 120;

/** Answers that outlive a cycle. One that failed is forgotten, and so is one that nothing has asked for lately. */
export class CycleCache<T> {
  readonly #entries = new Map<string, { value: Promise<T>; askedAt: number }>();
  #startedAt = 0;

  nextCycle(): void {
    // Counting from the last cycle's start keeps what that cycle used, however long the interval is.
    for (const [key, { askedAt }] of this.#entries)
      if (this.#startedAt - askedAt > IDLE_SECONDS * 1000) this.#entries.delete(key);
    this.#startedAt = performance.now();
  }

  /** `stillTrue` is asked once a cycle about an answer from an earlier one. */
  get(key: string, read: () => Promise<T>, stillTrue?: (value: T) => Promise<boolean> | boolean): Promise<T> {
    const known = this.#entries.get(key);
    const doubted = stillTrue && known && known.askedAt !== this.#startedAt;
    const value = doubted
      ? known.value.then(async (old) => ((await stillTrue(old)) ? old : read()))
      : (known?.value ?? read());
    this.#entries.set(key, { value, askedAt: this.#startedAt });
    if (value !== known?.value) value.catch(() => this.#entries.delete(key));
    return value;
  }
}
