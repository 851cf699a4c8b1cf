import { closeSync, constants, type Dirent, lstatSync, openSync, readlinkSync, readSync, type Stats } from 'node:fs';
import { lstat, open, readdir, readlink, statfs } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { codeOf, reasonOf } from '../../errors.ts';
import { obtain } from '../../memoized.ts';
import { stopwatch, within } from './clock.ts';
import { bytesOf, nameOf } from './file-name.ts';

const TIMEOUT_SECONDS = 5;
const MAX_FILE_BYTES = 4 * 2 ** 20;
const MAX_SYMLINKS = 40;
const CHUNK_BYTES = 16 * 1024;
const PROC_FILE_SYSTEM = 0x9fa0;
/** The network's settings and tables. Other parts of /proc can wait for a process, a lock or an automount. */
const NEVER_WAITS = /^\/proc\/(sys\/net|net|self\/net|\d+\/(net|status))(?!.*\.\.)(\/|$)/;
/** The folders on the way to those. */
const LEADS_THERE = /^\/proc\/(sys|self|\d+)$/;
const READ_FLAGS = constants.O_RDONLY | constants.O_NONBLOCK | constants.O_NOFOLLOW;

// A call that is stuck on a dead mount cannot be cancelled and holds one of libuv's few threads.
// Later callers wait for the same call instead of losing another thread to it.
const outstanding = new Map<string, { work: Promise<unknown>; age: () => number }>();

export function once<T>(key: string, start: () => Promise<T>): Promise<T> {
  // eslint-disable-next-line @typescript-eslint/consistent-type-assertions -- the key names the operation, and so its type
  const running = outstanding.get(key)?.work as Promise<T> | undefined;
  if (running) return running;
  const work = within(
    TIMEOUT_SECONDS,
    'the read',
    start().finally(() => outstanding.delete(key)),
  );
  outstanding.set(key, { work, age: stopwatch() });
  return work;
}

export function hasStuckRead(): boolean {
  return [...outstanding.values()].some(({ age }) => age() >= TIMEOUT_SECONDS);
}

type Part = 'whole' | 'head' | 'tail';

async function readRegularFile({ real, stats }: Located, maxBytes: number, part: Part): Promise<Buffer> {
  const file = await open(bytesOf(real), READ_FLAGS);
  try {
    if (part !== 'whole') {
      const position = part === 'head' ? 0 : Math.max(0, stats.size - maxBytes);
      const { buffer, bytesRead } = await file.read(Buffer.allocUnsafe(maxBytes), 0, maxBytes, position);
      return buffer.subarray(0, bytesRead);
    }
    // Files in /proc report no size, so read until the end.
    const chunks: Buffer[] = [];
    for (let size = 0; size <= maxBytes;) {
      const { buffer, bytesRead } = await file.read(Buffer.allocUnsafe(Math.max(CHUNK_BYTES, size)));
      if (bytesRead === 0) return Buffer.concat(chunks);
      chunks.push(buffer.subarray(0, bytesRead));
      size += bytesRead;
      // Each read is a trip to a thread, and this one has stopped where the file is known to end.
      if (size === stats.size && bytesRead < buffer.length) return Buffer.concat(chunks);
    }
    throw new Error(`it is larger than ${maxBytes / 1024} KiB`);
  } finally {
    await file.close();
  }
}

const scratch = Buffer.allocUnsafeSlow(CHUNK_BYTES);

/** Returns `undefined` for a file that cannot be read, or does not fit into one chunk. */
function readShort(real: string): string | undefined {
  let file: number | undefined;
  try {
    file = openSync(real, READ_FLAGS);
    for (let size = 0; size < scratch.length;) {
      const bytesRead = readSync(file, scratch, size, scratch.length - size, null);
      if (bytesRead === 0) return scratch.toString('utf8', 0, size);
      size += bytesRead;
    }
    return undefined;
  } catch {
    return undefined;
  } finally {
    if (file !== undefined) closeSync(file);
  }
}

async function entriesOf(folder: string): Promise<Dirent[]> {
  const entries = await readdir(bytesOf(folder), { withFileTypes: true, encoding: 'buffer' });
  return entries.map((entry) => Object.assign(entry, { name: nameOf(entry.name) }));
}

/** Each gives the target of a symlink, and the status of anything else. */
async function stepAt(real: string): Promise<Stats | string> {
  const stats = await lstat(bytesOf(real));
  return stats.isSymbolicLink() ? nameOf(await readlink(bytesOf(real), 'buffer')) : stats;
}

function stepInPlace(real: string): Stats | string {
  const stats = lstatSync(bytesOf(real));
  return stats.isSymbolicLink() ? readlinkSync(bytesOf(real)) : stats;
}

export interface Located {
  /** On the node, with every symlink followed. */
  path: string;
  /** The same, as this process must name it. */
  real: string;
  stats: Stats;
}

/**
 * One cycle's view of the node's files. Paths and symlinks resolve under the root and never leave it.
 * What does not exist is `undefined`; every other failure is an error that names the path.
 */
export class Disk {
  readonly #root: string;
  readonly #steps = new Map<string, Promise<Stats | string>>();
  readonly #folders = new Map<string, Promise<{ found: Located; links: number }>>();
  #proc: Promise<string | undefined> | undefined;

  constructor(root: string) {
    this.#root = root;
  }

  locate(path: string): Promise<Located | undefined> {
    return this.#attempt(path, (found) => Promise.resolve(found));
  }

  read(path: string, maxBytes = MAX_FILE_BYTES): Promise<Buffer | undefined> {
    return this.#read(path, maxBytes, 'whole');
  }

  /** The first bytes of a file of any size. */
  head(path: string, bytes: number): Promise<Buffer | undefined> {
    return this.#read(path, bytes, 'head');
  }

  /** The last bytes of a file of any size. */
  tail(path: string, bytes: number): Promise<Buffer | undefined> {
    return this.#read(path, bytes, 'tail');
  }

  async text(path: string, maxBytes?: number): Promise<string | undefined> {
    // Reading in place costs far less than in a thread. A long file must not keep HTTP waiting, so it goes the general
    // way, which also knows what each error means.
    const proc = maxBytes === undefined && NEVER_WAITS.test(path) ? await this.#realProc() : undefined;
    const short = proc === undefined ? undefined : readShort(proc + path.slice('/proc'.length));
    return short ?? (await this.read(path, maxBytes))?.toString();
  }

  list(path: string): Promise<Dirent[] | undefined> {
    return this.#attempt(path, ({ real }) => once(`list ${real}`, () => entriesOf(real)));
  }

  /** A copy of /proc is made of ordinary files, whose symlinks must stay under the root. */
  #realProc(): Promise<string | undefined> {
    const real = join(this.#root, 'proc');
    const isReal = async (): Promise<boolean> =>
      (await lstat(real)).isDirectory() && (await statfs(real)).type === PROC_FILE_SYSTEM;
    return (this.#proc ??= once(`statfs ${real}`, isReal).then(
      (yes) => (yes ? real : undefined),
      () => undefined,
    ));
  }

  #read(path: string, maxBytes: number, part: Part): Promise<Buffer | undefined> {
    return this.#attempt(path, (found) => {
      if (!found.stats.isFile()) throw new Error('it is not a regular file');
      return once(`${part} ${maxBytes} ${found.real}`, () => readRegularFile(found, maxBytes, part));
    });
  }

  async #attempt<T>(path: string, use: (found: Located) => Promise<T>): Promise<T | undefined> {
    try {
      return await use((await this.#find(path)).found);
    } catch (cause) {
      // ESRCH: a file of a process that has just ended.
      if (['ENOENT', 'ENOTDIR', 'ESRCH'].includes(codeOf(cause) ?? '')) return undefined;
      throw new Error(`cannot read ${path}: ${reasonOf(cause)}`, { cause });
    }
  }

  /** Many paths lie in one folder, so the way to each folder is walked once. */
  async #find(path: string): Promise<{ found: Located; links: number }> {
    const folder = dirname(path);
    const parent = folder === path ? undefined : await obtain(this.#folders, folder, () => this.#find(folder));
    // The limit on symlinks is for the whole path.
    const seen = { links: parent?.links ?? 0 };
    const found = await this.#enter(parent ? join(parent.found.path, basename(path)) : '/', seen);
    return { found, links: seen.links };
  }

  async #walk(from: string, target: string, seen: { links: number }): Promise<Located> {
    if (target === '/' || target === '.') return this.#enter(target === '/' ? '/' : from, seen);
    const parent = await this.#walk(from, dirname(target), seen);
    return this.#enter(join(parent.path, basename(target)), seen);
  }

  async #enter(path: string, seen: { links: number }): Promise<Located> {
    const real = join(this.#root, path);
    const inPlace = (NEVER_WAITS.test(path) || LEADS_THERE.test(path)) && (await this.#realProc()) !== undefined;
    const step =
      this.#steps.get(real) ??
      (inPlace ? Promise.resolve(real).then(stepInPlace) : once(`stat ${real}`, () => stepAt(real)));
    this.#steps.set(real, step);
    const found = await step;
    if (typeof found !== 'string') return { path, real, stats: found };
    if (++seen.links > MAX_SYMLINKS) throw new Error('too many levels of symbolic links');
    return this.#walk(dirname(path), found, seen);
  }
}
