// All running tools share one allowance, so that several floods at once cannot exhaust the agent's memory.
// A tool that prints little is never the one to be stopped.
export const MAX_OUTPUT_MIB = 128;
const ALLOWANCE_BYTES = MAX_OUTPUT_MIB * 2 ** 20;
const STEP_BYTES = 2 ** 20;
let heldBytes = 0;

/**
 * Collects what a tool prints. The memory grows in place and is given back at a known time:
 * left to the collector, a large node's dumps would cost a full collection every cycle.
 */
export class ToolOutputBuffer {
  readonly #memory = new ArrayBuffer(0, { maxByteLength: ALLOWANCE_BYTES });
  #size = 0;

  /** Returns false when the allowance is used up. */
  add(chunk: Buffer): boolean {
    const size = this.#size + chunk.length;
    if (size > STEP_BYTES && heldBytes + chunk.length > ALLOWANCE_BYTES) return false;
    if (size > this.#memory.byteLength) this.#memory.resize(Math.ceil(size / STEP_BYTES) * STEP_BYTES);
    new Uint8Array(this.#memory).set(chunk, this.#size);
    this.#size = size;
    heldBytes += chunk.length;
    return true;
  }

  /** The output of a tool that succeeded. A large one lasts until `signal` aborts. */
  take(signal: AbortSignal): Buffer {
    const bytes = Buffer.from(this.#memory, 0, this.#size);
    if (this.#size <= STEP_BYTES) {
      const copy = Buffer.from(bytes);
      this.discard();
      return copy;
    }
    heldBytes -= this.#size;
    signal.addEventListener('abort', () => this.#memory.resize(0), { once: true });
    return bytes;
  }

  discard(): void {
    heldBytes -= this.#size;
    this.#size = 0;
    this.#memory.resize(0);
  }
}
