import { Decompress } from 'fzstd';
import { endianness } from 'node:os';
import { Readable, type Transform } from 'node:stream';
import zlib from 'node:zlib';
import type { ByteStream } from './byte-stream.ts';

// zstd's own default: it refuses a larger window unless told otherwise.
const MAX_WINDOW_MIB = 128;
const CHUNK_BYTES = 256 * 1024;
const ZSTD = { frame: 0xfd2fb528, skippable: 0x184d2a5, repeatedByte: 1 };

// Node has zstd from 22.15 on.
const codecs: typeof zlib & { createZstdDecompress?: (options: zlib.ZlibOptions) => Transform } = zlib;

async function* through(chunks: AsyncIterable<Buffer>, codec: Transform): AsyncGenerator<Buffer> {
  const source = Readable.from(chunks, { highWaterMark: 1 });
  source.on('error', (error) => codec.destroy(error));
  const closed = new Promise((resolve) => source.once('close', resolve));
  try {
    for await (const chunk of source.pipe(codec)) if (Buffer.isBuffer(chunk)) yield chunk;
  } finally {
    // The caller goes on reading the input, so this reader must have let go of it.
    source.destroy();
    await closed;
  }
}

async function take(input: ByteStream, length: number): Promise<Buffer> {
  const bytes = await input.take(length);
  if (bytes.length < length) throw new Error('its zstd data is cut off');
  return bytes;
}

/** One frame's header, and then each of its blocks. */
async function* zstdFrame(input: ByteStream, magic: Buffer): AsyncGenerator<Buffer> {
  const flags = (await take(input, 1)).readUInt8();
  const [whole, checksummed] = [Boolean(flags & 0x20), Boolean(flags & 4)];
  const sizeBytes = [whole ? 1 : 0, 2, 4, 8][flags >> 6] ?? 0;
  const fields = await take(input, (whole ? 0 : 1) + ([0, 1, 2, 4][flags & 3] ?? 0) + sizeBytes);
  const window = whole
    ? fields.readUIntLE(fields.length - sizeBytes, Math.min(sizeBytes, 6))
    : 2 ** (10 + (fields.readUInt8() >> 3));
  if (window > MAX_WINDOW_MIB * 2 ** 20) throw new Error(`its zstd window is larger than ${MAX_WINDOW_MIB} MiB`);
  yield Buffer.concat([magic, Buffer.of(flags), fields]);
  for (let last = false; !last;) {
    const header = await take(input, 3);
    const block = header.readUIntLE(0, 3);
    last = Boolean(block & 1);
    const size = ((block >> 1) & 3) === ZSTD.repeatedByte ? 1 : block >> 3;
    yield Buffer.concat([header, await take(input, size + (last && checksummed ? 4 : 0))]);
  }
}

async function* withFzstd(frame: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  // It lays arrays of numbers over arrays of bytes, and so decodes wrongly there.
  if (endianness() === 'BE') throw new Error('on a big-endian CPU, zstd needs Node 22.15 or later');
  const output: Buffer[] = [];
  const decoder = new Decompress((bytes) => output.push(Buffer.from(bytes)));
  for await (const block of frame) {
    decoder.push(block);
    yield* output.splice(0);
  }
  decoder.push(Buffer.alloc(0), true);
  yield* output;
}

/** Frames are split here: Node's decoder stops after the first, and fzstd unpacks at once all that it is given. */
async function* unzstd(input: ByteStream): AsyncGenerator<Buffer> {
  while ((await input.peek(1)).length > 0) {
    const magic = await take(input, 4);
    if (magic.readUInt32LE() === ZSTD.frame) {
      const native = codecs.createZstdDecompress?.({ chunkSize: CHUNK_BYTES });
      yield* native ? through(zstdFrame(input, magic), native) : withFzstd(zstdFrame(input, magic));
    } else if (magic.readUInt32LE() >>> 4 === ZSTD.skippable) await input.skip((await take(input, 4)).readUInt32LE());
    else throw new Error('its zstd data is damaged');
  }
}

/** The content of `input`, which is gzip, zstd or neither. */
export async function* decompressed(input: ByteStream): AsyncGenerator<Buffer> {
  const start = (await input.peek(6)).toString('hex');
  const other = /^425a683/.test(start) ? 'bzip2' : start === 'fd377a585a00' && 'xz';
  if (other) throw new Error(`it is compressed with ${other}; only gzip and zstd are read`);
  if (start.startsWith('1f8b')) yield* through(input.rest(), zlib.createGunzip({ chunkSize: CHUNK_BYTES }));
  else yield* /^(28b52ffd|5.2a4d18)/.test(start) ? unzstd(input) : input.rest();
}
