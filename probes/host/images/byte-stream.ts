export type Chunks = AsyncIterable<Buffer> | Iterable<Buffer>;

/** Reads a stream forwards by counts of bytes. */
export class ByteStream {
  readonly #source: AsyncIterator<Buffer> | Iterator<Buffer>;
  #buffered: Buffer = Buffer.alloc(0);
  /** How many bytes have been taken or skipped. */
  position = 0;

  constructor(chunks: Chunks) {
    this.#source = Symbol.asyncIterator in chunks ? chunks[Symbol.asyncIterator]() : chunks[Symbol.iterator]();
  }

  /** Gives fewer bytes only at the end of the stream. */
  async peek(length: number): Promise<Buffer> {
    const parts = this.#buffered.length > 0 ? [this.#buffered] : [];
    for (let size = this.#buffered.length; size < length;) {
      const next = await this.#source.next();
      if (next.done) break;
      parts.push(next.value);
      size += next.value.length;
    }
    this.#buffered = parts.length > 1 ? Buffer.concat(parts) : (parts[0] ?? this.#buffered);
    return this.#buffered.subarray(0, length);
  }

  async take(length: number): Promise<Buffer> {
    await this.peek(length);
    return this.#advance(length);
  }

  async skip(length: number): Promise<void> {
    const end = this.position + length;
    while (this.position < end && (await this.peek(1)).length > 0) this.#advance(end - this.position);
  }

  async *rest(): AsyncGenerator<Buffer> {
    while ((await this.peek(1)).length > 0) yield this.#advance(Infinity);
  }

  #advance(most: number): Buffer {
    const bytes = this.#buffered.subarray(0, most);
    this.#buffered = this.#buffered.subarray(bytes.length);
    this.position += bytes.length;
    return bytes;
  }
}
