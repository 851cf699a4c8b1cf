const CYCLES_KEPT = 3;

/** Answers that outlive a cycle. One that failed, or that recent cycles have not asked for, is forgotten. */
export class CycleCache<T> {
  readonly #entries = new Map<string, { value: Promise<T>; cycle: number }>();
  #cycle = 0;

  nextCycle(): void {
    this.#cycle++;
    for (const [key, { cycle }] of this.#entries) if (this.#cycle - cycle > CYCLES_KEPT) this.#entries.delete(key);
  }

  /** `stillTrue` is asked once a cycle about an answer from an earlier one. */
  get(key: string, read: () => Promise<T>, stillTrue?: (value: T) => Promise<boolean> | boolean): Promise<T> {
    const known = this.#entries.get(key);
    if (known && (known.cycle === this.#cycle || !stillTrue)) {
      known.cycle = this.#cycle;
      return known.value;
    }
    const value = known?.value.then(async (old) => ((await stillTrue?.(old)) ? old : read())) ?? read();
    this.#entries.set(key, { value, cycle: this.#cycle });
    value.catch(() => this.#entries.delete(key));
    return value;
  }
}
