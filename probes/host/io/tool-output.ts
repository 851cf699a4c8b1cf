// All running tools share one allowance, so that several floods at once cannot exhaust the agent's memory.
// A tool that prints little is never the one to be stopped.
export const MAX_OUTPUT_MIB = 128;
const ALLOWANCE_BYTES = MAX_OUTPUT_MIB * 2 ** 20;
const STEP_BYTES = 2 ** 20;
const SPARE_SECONDS = 300;
let heldBytes = 0;

/** The memory of the last cycle's large output. V8 answers every fresh 27 MB dump with two full collections. */
let spare: { memory: ArrayBuffer; expiry: NodeJS.Timeout } | undefined;

function borrow(): ArrayBuffer {
  const memory = spare?.memory ?? new ArrayBuffer(0, { maxByteLength: ALLOWANCE_BYTES });
  clearTimeout(spare?.expiry);
  spare = undefined;
  return memory;
}

function giveBack(memory: ArrayBuffer): void {
  if (spare) borrow().resize(0);
  spare = { memory, expiry: setTimeout(() => borrow().resize(0), SPARE_SECONDS * 1000).unref() };
}

/** Collects what a tool prints. A large output grows in place, in memory that the next cycle uses again. */
export class ToolOutputBuffer {
  #chunks: Buffer[] = [];
  #memory: ArrayBuffer | undefined;
  #size = 0;

  /** Returns false when the allowance is used up. */
  add(chunk: Buffer): boolean {
    const size = this.#size + chunk.length;
    if (size > STEP_BYTES && heldBytes + chunk.length > ALLOWANCE_BYTES) return false;
    heldBytes += chunk.length;
    this.#size = size;
    this.#chunks.push(chunk);
    if (size <= STEP_BYTES) return true;

    const memory = (this.#memory ??= borrow());
    if (size > memory.byteLength) memory.resize(Math.ceil(size / STEP_BYTES) * STEP_BYTES);
    const waiting = this.#chunks.length === 1 ? chunk : Buffer.concat(this.#chunks);
    new Uint8Array(memory).set(waiting, size - waiting.length);
    this.#chunks = [];
    return true;
  }

  /** The output of a tool that succeeded. A large one is good only until `signal` aborts. */
  take(signal: AbortSignal): Buffer {
    heldBytes -= this.#size;
    const memory = this.#memory;
    if (!memory) return Buffer.concat(this.#chunks);
    signal.addEventListener('abort', () => giveBack(memory), { once: true });
    return Buffer.from(memory, 0, this.#size);
  }

  discard(): void {
    heldBytes -= this.#size;
    this.#memory?.resize(0);
  }
}
