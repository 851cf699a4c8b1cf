import type { Stats } from 'node:fs';
import { lstat, readlink } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path/posix';
import { codeOf, reasonOf } from '../../errors.ts';
import { once } from '../io/disk.ts';
import type { Cycle } from '../source.ts';
import { readFormat } from './format.ts';
import { type Layer, type LayerEntry, MergedImage } from './merged.ts';
import { readParts } from './read-at.ts';

/** Paths, as this process names them, with what `stat` said of each. An answer holds while they say the same. */
export type Witnesses = Map<string, string>;

export interface Examined<T> {
  value: T;
  /** Opaque directories could not be seen, so a file that was found may in truth be hidden. */
  unsure: boolean;
  /** The files whose content was read. */
  read: Witnesses;
  /** Every path that was looked at, whether it exists or not. */
  looked: Witnesses;
}

const stamp = (stats: Stats | undefined): string =>
  stats ? `${stats.ino} ${stats.size} ${stats.mtimeMs} ${stats.ctimeMs}` : 'absent';

/** One cycle's view of layers that a runtime has unpacked into folders. */
export class UnpackedLayers {
  readonly #cycle: Cycle;
  readonly #stats = new Map<string, Promise<Stats | undefined>>();
  #opaque: Promise<(real: string) => Promise<boolean | undefined>> | undefined;

  constructor(cycle: Cycle) {
    this.#cycle = cycle;
  }

  async unchanged(witnesses: Witnesses): Promise<boolean> {
    const same = [...witnesses].map(async ([real, before]) => stamp(await this.#stat(real)) === before);
    return (await Promise.all(same)).every(Boolean);
  }

  /** Asks a question of the image whose layers are in `folders`. */
  async examine<T>(folders: string[], ask: (image: MergedImage) => Promise<T>): Promise<Examined<T>> {
    const trail: Omit<Examined<T>, 'value'> = { unsure: false, read: new Map(), looked: new Map() };
    const layers = await Promise.all(folders.map((folder) => this.#layer(folder, trail)));
    const value = await ask(new MergedImage(layers));
    return { ...trail, value };
  }

  #stat(real: string): Promise<Stats | undefined> {
    const stats =
      this.#stats.get(real) ??
      once(`lstat ${real}`, () => lstat(real)).catch((cause: unknown) => {
        if (['ENOENT', 'ENOTDIR', 'ENAMETOOLONG'].includes(codeOf(cause) ?? '')) return undefined;
        throw new Error(`cannot read its layers: ${reasonOf(cause)}`, { cause });
      });
    this.#stats.set(real, stats);
    return stats;
  }

  async #layer(folder: string, trail: Omit<Examined<unknown>, 'value'>): Promise<Layer> {
    const root = await this.#cycle.disk.locate(folder);
    if (!root) throw new Error(`its layer ${folder} is gone`);
    const look = async (path: string): Promise<Stats | undefined> => {
      const stats = await this.#stat(root.real + path);
      trail.looked.set(root.real + path, stamp(stats));
      return stats;
    };
    await look('');
    return {
      async entry(path): Promise<LayerEntry | undefined> {
        const real = root.real + path;
        const stats = await look(path);
        // Under fuse-overlayfs, whiteouts keep the form that they have in a tar.
        if (!stats) return (await look(join(dirname(path), `.wh.${basename(path)}`))) && { kind: 'whiteout' };
        if (stats.isDirectory()) return { kind: 'directory' };
        if (stats.isSymbolicLink()) return { kind: 'symlink', target: await readlink(real) };
        if (!stats.isFile()) return { kind: stats.isCharacterDevice() && stats.rdev === 0 ? 'whiteout' : 'special' };
        const read: typeof readParts = (...args) => {
          trail.read.set(real, stamp(stats));
          return readParts(...args).catch((cause: unknown) => {
            throw new Error(`cannot read ${path}: ${reasonOf(cause)}`, { cause });
          });
        };
        return {
          kind: 'file',
          size: stats.size,
          executable: (stats.mode & 0o111) !== 0,
          origin: folder + path,
          format: () => read(real, 'format', (readAt) => readFormat(readAt, stats.size)),
          content: () => read(real, 'content', (readAt) => readAt(0, stats.size)),
        };
      },
      opaque: async (path) => {
        if (await look(`${path}/.wh..wh..opq`)) return true;
        this.#opaque ??= import('./opaque.ts').then(({ opaqueReader }) => opaqueReader(this.#cycle));
        const opaque = await (await this.#opaque)(root.real + path);
        trail.unsure ||= opaque === undefined;
        return opaque ?? false;
      },
    };
  }
}
