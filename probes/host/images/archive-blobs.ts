import { createReadStream } from 'node:fs';
import { stat } from 'node:fs/promises';
import { dirname, join } from 'node:path/posix';
import { messageOf } from '../../errors.ts';
import { ArchivedLayer } from './archive-layer.ts';
import { Budget, OverLimit } from './budget.ts';
import { ByteStream, type Chunks } from './byte-stream.ts';
import { decompressed } from './decompress.ts';
import { tarEntries, type TarEntry } from './tar.ts';

const MAX_JSON_MIB = 4;
const CHUNK_BYTES = 256 * 1024;

type Blob = { json: string } | { layer: ArchivedLayer } | { link: string } | { error: string };

/** An archive's members, each reduced to what the checks could need. */
export interface Blobs {
  get(name: string): Exclude<Blob, { link: string }> | undefined;
  /** Why the archive ended early, if it did. What came before is still of use. */
  broken: string | undefined;
}

const plainly = (error: unknown): string =>
  messageOf(error)
    .replace(/^unexpected end of (data|file)$/i, 'it is cut off')
    .replace(/^Invalid tar header.*/, 'it is not a tar archive, or is damaged');

async function readBlob({ header: { size }, body }: TarEntry, budget: Budget): Promise<Blob> {
  // A tar starts with a file's name, padded with zero bytes.
  const start = (await body.peek(100)).toString();
  if (/^\uFEFF?\s*[[{]/.test(start) && !start.includes('\0')) {
    if (size > MAX_JSON_MIB * 2 ** 20) return { error: `it is larger than ${MAX_JSON_MIB} MiB` };
    // An attestation, which can be large and of which there can be many.
    if (start.includes('in-toto.io')) return { error: 'it is an attestation' };
    budget.charge('kept', size);
    return { json: (await body.take(size)).toString().replace(/^\uFEFF/, '') };
  }
  try {
    return { layer: await ArchivedLayer.read(decompressed(body), budget) };
  } catch (error) {
    if (error instanceof OverLimit) throw error;
    return { error: plainly(error) };
  }
}

async function openInput(file: string): Promise<Chunks> {
  if (file === '-') return process.stdin;
  const stats = await stat(file);
  if (stats.isDirectory())
    throw new Error('it is a directory; give an OCI layout as tar -cC DIRECTORY . | nodenet image -');
  new Budget().charge('size', stats.size);
  return createReadStream(file, { highWaterMark: CHUNK_BYTES });
}

/** One pass, because the manifests may come last and the input may be a pipe. `-` is standard input. */
export async function readBlobs(file: string): Promise<Blobs> {
  const budget = new Budget();
  const blobs = new Map<string, Blob>();
  const input = new ByteStream(await openInput(file));
  if ((await input.peek(1)).length === 0) throw new Error('it is empty');
  let broken: string | undefined;
  let charged = 0;
  try {
    for await (const entry of tarEntries(decompressed(input))) {
      const { name, type, size, linkname } = entry.header;
      const path = join('/', name);
      budget.charge('size', entry.offset + size - charged);
      charged = entry.offset + size;
      budget.charge('files', 1);
      budget.charge('kept', path.length + (linkname || '').length);
      // docker save stores a repeated layer as a symlink.
      if (type === 'symlink' || type === 'link')
        blobs.set(path, { link: join(type === 'link' ? '/' : dirname(path), linkname) });
      else if (type === 'file') blobs.set(path, await readBlob(entry, budget));
    }
  } catch (error) {
    if (error instanceof OverLimit) throw error;
    broken = plainly(error);
  }
  return {
    broken,
    get(name) {
      const first = blobs.get(join('/', name));
      const blob = first && 'link' in first ? blobs.get(first.link) : first;
      return blob && 'link' in blob ? undefined : blob;
    },
  };
}
