import { createHash } from 'node:crypto';
import { basename, dirname, join, resolve } from 'node:path/posix';
import { MAX_ACCOUNTS_MIB } from './accounts.ts';
import type { Budget } from './budget.ts';
import type { ByteStream, Chunks } from './byte-stream.ts';
import { type Format, HEAD_BYTES, type ReadAt, readFormat } from './format.ts';
import { type Layer, type LayerEntry, type LayerFile, MAX_SYMLINKS } from './merged.ts';
import { tarEntries, type TarEntry } from './tar.ts';

const MAX_PATH_BYTES = 4096;
const HEADER_BYTES = 512;
const OPAQUE = '.wh..wh..opq';
const WHITEOUT = '.wh.';
const directory = { kind: 'directory' } as const;

/** What is kept of a regular file as it streams by, when it is not yet known which files matter. */
interface Kept {
  kind: 'kept';
  size: number;
  /** Only for an executable file. */
  format?: Format;
  /** Only for what may be a passwd or group file, which a symlink can give any name. */
  content?: Buffer;
}

function forwardReader(head: Buffer, body: ByteStream): ReadAt {
  return async (offset, length) => {
    if (offset + length <= head.length || offset === 0) return head.subarray(offset, offset + length);
    if (offset < body.position) return Buffer.alloc(0);
    await body.skip(offset - body.position);
    return body.peek(length);
  };
}

async function keep({ header: { name, size, mode }, body }: TarEntry, budget: Budget): Promise<Kept> {
  const head = await body.peek(HEAD_BYTES);
  const accounts = /(passwd|group)[^/]*$/.test(name) || /^[\w.-]+:[^:\n]*:\d+:/.test(head.toString('latin1', 0, 200));
  const kept: Kept = { kind: 'kept', size };
  if (accounts && size <= MAX_ACCOUNTS_MIB * 2 ** 20) {
    budget.charge('kept', size);
    // A copy, so that the stream's much larger chunk can be freed.
    kept.content = Buffer.from(await body.peek(size));
  }
  if (mode & 0o111) {
    kept.format = await readFormat(forwardReader(head, body), size);
    budget.charge('kept', JSON.stringify(kept.format).length);
  }
  return kept;
}

/** A layer's tar, reduced to an index in one pass. */
export class ArchivedLayer implements Layer {
  readonly #entries = new Map<string, Kept | Exclude<LayerEntry, LayerFile>>();
  readonly #opaque = new Set<string>();
  readonly #whiteouts = new Set<string>();
  readonly #budget: Budget;
  /** The digest of the tar, as an image's configuration lists it. */
  diffId = '';

  private constructor(budget: Budget) {
    this.#budget = budget;
  }

  static async read(tar: Chunks, budget: Budget): Promise<ArchivedLayer> {
    const layer = new ArchivedLayer(budget);
    const hash = createHash('sha256');
    let [streamed, declared] = [0, 0];
    async function* hashed(): AsyncGenerator<Buffer> {
      for await (const chunk of tar) {
        hash.update(chunk);
        // Padding and long headers count too, though no header declares them.
        streamed += chunk.length;
        if (streamed > declared) budget.charge('unpacked', streamed - declared);
        declared = Math.max(declared, streamed);
        yield chunk;
      }
    }
    for await (const entry of tarEntries(hashed())) {
      const end = entry.offset + HEADER_BYTES + entry.header.size;
      budget.charge('unpacked', Math.max(0, end - declared));
      declared = Math.max(declared, end);
      await layer.#add(entry);
    }
    layer.diffId = `sha256:${hash.digest('hex')}`;
    return layer;
  }

  entry(path: string): Promise<LayerEntry | undefined> {
    const entry = this.#entries.get(path);
    if (entry?.kind !== 'kept')
      return Promise.resolve(entry ?? (this.#whiteouts.has(path) ? { kind: 'whiteout' } : undefined));
    const { size, format, content } = entry;
    const kept = <T>(value: T | undefined): Promise<T> =>
      value === undefined ? Promise.reject(new Error(`${path} is not a passwd or group file`)) : Promise.resolve(value);
    const origin = `layer ${this.diffId.slice(0, 19)}`;
    return Promise.resolve({
      kind: 'file',
      size,
      executable: format !== undefined,
      origin,
      format: () => kept(format),
      content: () => kept(content),
    });
  }

  /** A directory that a layer both removes and makes anew starts empty too. */
  opaque(path: string): Promise<boolean> {
    return Promise.resolve(this.#opaque.has(path) || this.#whiteouts.has(path));
  }

  /** Makes a folder and its parents, through the layer's own symlinks as unpacking does. The root is the empty string. */
  #folder(path: string, linksLeft = MAX_SYMLINKS): string {
    if (this.#entries.get(path) === directory) return path;
    const names = path.split('/').filter(Boolean);
    let here = '';
    for (const [position, name] of names.entries()) {
      const place = `${here}/${name}`;
      const entry = this.#entries.get(place);
      if (entry?.kind === 'symlink' && linksLeft > 0) {
        return this.#folder(resolve('/', here, entry.target, ...names.slice(position + 1)), linksLeft - 1);
      }
      if (!entry) this.#count(place);
      this.#entries.set(place, directory);
      here = place;
    }
    return here;
  }

  #count(text: string): void {
    this.#budget.charge('files', 1);
    this.#budget.charge('kept', text.length);
  }

  async #add(entry: TarEntry): Promise<void> {
    const { name, type } = entry.header;
    // tar-stream gives null for an entry that is no link.
    const target = entry.header.linkname || '';
    if (Math.max(name.length, target.length) > MAX_PATH_BYTES)
      throw new Error(`a path in it is over ${MAX_PATH_BYTES} bytes long`);
    const given = join('/', name);
    const [folder, base] = [this.#folder(dirname(given)), basename(given)];
    const path = `${folder}/${base}`;
    this.#count(path + target);
    if (base === OPAQUE) this.#opaque.add(folder);
    else if (base.startsWith(WHITEOUT)) this.#whiteouts.add(`${folder}/${base.slice(WHITEOUT.length)}`);
    else if (type === 'directory') this.#entries.set(path, directory);
    else if (type === 'symlink') this.#entries.set(path, { kind: 'symlink', target });
    else if (type === 'link')
      this.#entries.set(path, this.#entries.get(join('/', target)) ?? { kind: 'hardlink', target });
    else if (type === 'file' || type === 'contiguous-file') this.#entries.set(path, await keep(entry, this.#budget));
    else this.#entries.set(path, { kind: 'special' });
  }
}
