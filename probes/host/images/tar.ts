import { extract, type Header } from 'tar-stream';
import { ByteStream, type Chunks } from './byte-stream.ts';

// A real tar has a header, with its long names and attributes, or its closing zeros between two files.
const MAX_GAP_MIB = 16;

export interface TarEntry {
  header: Header;
  /** Where in the tar its header is. */
  offset: number;
  body: ByteStream;
}

async function* buffers(stream: AsyncIterable<unknown>): AsyncGenerator<Buffer> {
  for await (const chunk of stream) if (Buffer.isBuffer(chunk)) yield chunk;
}

/** Whatever of a body is left unread is skipped. An error of `chunks` is thrown as it is. */
export async function* tarEntries(chunks: Chunks): AsyncGenerator<TarEntry> {
  const parser = extract();
  let allowed = MAX_GAP_MIB * 2 ** 20;
  const closed = new Promise<void>((resolve) => parser.once('close', () => resolve()));

  async function feed(): Promise<void> {
    let wake = (): void => undefined;
    parser.on('drain', () => wake());
    void closed.then(() => wake());
    for await (const chunk of chunks) {
      if (parser.destroying) return;
      if ((allowed -= chunk.length) < 0) throw new Error(`it holds over ${MAX_GAP_MIB} MiB that belong to no file`);
      if (!parser.write(chunk)) await new Promise<void>((resolve) => (wake = resolve));
    }
    parser.end(undefined);
  }
  const feeding = feed().catch((error: unknown) => {
    parser.destroy(error instanceof Error ? error : new Error(String(error)));
  });

  try {
    for await (const entry of parser) {
      allowed = entry.header.size + MAX_GAP_MIB * 2 ** 20;
      const body = new ByteStream(buffers(entry));
      yield { header: entry.header, offset: entry.offset, body };
      await body.skip(Infinity);
    }
  } finally {
    parser.destroy();
    await feeding;
  }
}
