import { Readable } from 'node:stream';
import { createGunzip } from 'node:zlib';
import { Decompress } from 'fzstd';
import type { ByteStream } from './byte-stream.ts';

// zstd's own default: it refuses a larger window unless told otherwise.
const MAX_WINDOW_MIB = 128;
const CHUNK_BYTES = 256 * 1024;
const ZSTD = { frame: 0xfd2fb528, skippable: 0x184d2a5, repeatedByte: 1 };

async function* gunzip(input: ByteStream): AsyncGenerator<Buffer> {
  const source = Readable.from(input.rest(), { highWaterMark: 1 });
  const inflater = source.pipe(createGunzip({ chunkSize: CHUNK_BYTES }));
  source.on('error', (error) => inflater.destroy(error));
  const closed = new Promise((resolve) => source.once('close', resolve));
  try {
    for await (const chunk of inflater) if (Buffer.isBuffer(chunk)) yield chunk;
  } finally {
    // The caller goes on reading `input`, so this reader must have let go of it.
    source.destroy();
    await closed;
  }
}

/** fzstd allocates whatever window a frame asks for, and unpacks all that it is given at once. So it gets one block at a time. */
async function* unzstd(input: ByteStream): AsyncGenerator<Buffer> {
  const take = async (length: number): Promise<Buffer> => {
    const bytes = await input.take(length);
    if (bytes.length < length) throw new Error('its zstd data is cut off');
    return bytes;
  };
  while ((await input.peek(1)).length > 0) {
    const magic = await take(4);
    if (magic.readUInt32LE() >>> 4 === ZSTD.skippable) {
      await input.skip((await take(4)).readUInt32LE());
      continue;
    }
    if (magic.readUInt32LE() !== ZSTD.frame) throw new Error('its zstd data is damaged');
    const flags = (await take(1)).readUInt8();
    const [whole, checksummed] = [Boolean(flags & 0x20), Boolean(flags & 4)];
    const sizeBytes = [whole ? 1 : 0, 2, 4, 8][flags >> 6] ?? 0;
    const fields = await take((whole ? 0 : 1) + ([0, 1, 2, 4][flags & 3] ?? 0) + sizeBytes);
    const window = whole
      ? fields.readUIntLE(fields.length - sizeBytes, Math.min(sizeBytes, 6))
      : 2 ** (10 + (fields.readUInt8() >> 3));
    if (window > MAX_WINDOW_MIB * 2 ** 20) throw new Error(`its zstd window is larger than ${MAX_WINDOW_MIB} MiB`);

    const output: Buffer[] = [];
    const frame = new Decompress((bytes) => output.push(Buffer.from(bytes)));
    frame.push(Buffer.concat([magic, Buffer.of(flags), fields]));
    for (let last = false; !last; yield* output.splice(0)) {
      const header = await take(3);
      const block = header.readUIntLE(0, 3);
      last = Boolean(block & 1);
      const size = ((block >> 1) & 3) === ZSTD.repeatedByte ? 1 : block >> 3;
      frame.push(Buffer.concat([header, await take(size + (last && checksummed ? 4 : 0))]), last);
    }
  }
}

/** The content of `input`, which is gzip, zstd or neither. */
export async function* decompressed(input: ByteStream): AsyncGenerator<Buffer> {
  const start = (await input.peek(6)).toString('hex');
  const other = /^425a683/.test(start) ? 'bzip2' : start === 'fd377a585a00' && 'xz';
  if (other) throw new Error(`it is compressed with ${other}; only gzip and zstd are read`);
  if (start.startsWith('1f8b')) yield* gunzip(input);
  else yield* /^(28b52ffd|5.2a4d18)/.test(start) ? unzstd(input) : input.rest();
}
