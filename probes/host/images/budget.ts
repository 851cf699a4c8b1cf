import { BadInput } from '../../errors.ts';

const GIB = 2 ** 30;

/** What one archive may cost, all its platforms together. */
const limits = {
  size: { most: 32 * GIB, excess: 'it is larger than 32 GiB' },
  unpacked: { most: 64 * GIB, excess: 'it unpacks to more than 64 GiB' },
  files: { most: 1_000_000, excess: 'it holds more than 1,000,000 files' },
  kept: { most: 128 * 2 ** 20, excess: 'its file names, manifests and account files take more than 128 MiB' },
};

/** It ends the reading of the whole archive, where any other error is only one layer's. */
export class OverLimit extends BadInput {}

export class Budget {
  readonly #spent = { size: 0, unpacked: 0, files: 0, kept: 0 };

  /** Sizes are charged as headers declare them, so that a bomb is refused before it is unpacked. */
  charge(what: keyof typeof limits, amount: number): void {
    this.#spent[what] += amount;
    if (this.#spent[what] > limits[what].most) throw new OverLimit(limits[what].excess);
  }
}
