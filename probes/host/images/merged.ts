import { basename, dirname, join } from 'node:path/posix';
import { obtain } from '../../memoized.ts';
import type { Format } from './format.ts';

export const MAX_SYMLINKS = 40;
export const MAX_LAYERS = 512;

export interface LayerFile {
  kind: 'file';
  size: number;
  executable: boolean;
  /** Where its bytes are: a path on the node, or a layer of an archive. */
  origin: string;
  format(): Promise<Format>;
  content(): Promise<Buffer>;
}

type Link = { kind: 'symlink'; target: string };
/** A tar's hard link to a file of a lower layer. */
type HardLink = { kind: 'hardlink'; target: string };
export type LayerEntry = LayerFile | Link | HardLink | { kind: 'directory' | 'special' | 'whiteout' };

/** One layer. It is asked only about paths whose parent is a directory in it. */
export interface Layer {
  entry(path: string): Promise<LayerEntry | undefined>;
  /** The directory hides whatever lower layers have in it. */
  opaque(path: string): Promise<boolean>;
}

export interface Resolved {
  /** With symlinks followed as far as they exist. */
  path: string;
  entry: Exclude<LayerEntry, Link | HardLink> | undefined;
  /** The position of the entry's layer, from 0 for the lowest. */
  layer: number;
}

interface Node {
  entry: Exclude<LayerEntry, HardLink>;
  layer: number;
  /** For a directory: the layers that have it as one, topmost first. */
  holders: Layer[];
}

const ancestors = (path: string): string[] =>
  dirname(path) === '/' ? [] : [...ancestors(dirname(path)), dirname(path)];

/** An image's files as a container would see them. */
export class MergedImage {
  readonly #layers: Layer[];
  readonly #nodes = new Map<string, Promise<Node | undefined>>();

  /** The lowest layer comes first. */
  constructor(layers: Layer[]) {
    this.#layers = layers;
    const root: Node = { entry: { kind: 'directory' }, layer: 0, holders: layers.toReversed() };
    this.#nodes.set('/', Promise.resolve(root));
  }

  /** `..` and symlinks never lead out of the image. The walk ends, with no entry, at a path that `stopAt` accepts. */
  async resolve(path: string, stopAt?: (path: string) => boolean): Promise<Resolved> {
    const ahead = path.split('/');
    let here = '/';
    for (let links = 0, name = ahead.shift(); name !== undefined; name = ahead.shift()) {
      const next = join(here, name);
      const entry = stopAt?.(next) ? undefined : (await this.#node(next))?.entry;
      if (entry?.kind === 'symlink') {
        if (++links > MAX_SYMLINKS) throw new Error(`${path} leads into a loop of symbolic links`);
        ahead.unshift(...entry.target.split('/'));
        if (entry.target.startsWith('/')) here = '/';
      } else if (entry && (entry.kind === 'directory' || ahead.length === 0)) here = next;
      else return { path: [next, ...ahead.filter(Boolean)].join('/'), entry: undefined, layer: 0 };
    }
    const node = await this.#node(here);
    return { path: here, entry: node?.entry.kind === 'symlink' ? undefined : node?.entry, layer: node?.layer ?? 0 };
  }

  #node(path: string): Promise<Node | undefined> {
    return obtain(this.#nodes, path, () => this.#find(path));
  }

  async #find(path: string): Promise<Node | undefined> {
    // No runtime unpacks a file by such a name.
    if (basename(path).startsWith('.wh.')) return undefined;
    const candidates = (await this.#node(dirname(path)))?.holders ?? [];
    const entries = await Promise.all(candidates.map(async (holder) => ({ holder, entry: await holder.entry(path) })));
    const present = entries.filter(({ entry }) => entry);
    const [top] = present;
    if (!top?.entry || top.entry.kind === 'whiteout') return undefined;
    const layer = this.#layers.indexOf(top.holder);
    if (await this.#hidden(path, layer)) return undefined;
    if (top.entry.kind === 'hardlink') {
      const { entry } = await new MergedImage(this.#layers.slice(0, layer)).resolve(top.entry.target);
      return entry && { entry, layer, holders: [] };
    }
    const end = present.findIndex(({ entry }) => entry?.kind !== 'directory');
    return {
      entry: top.entry,
      layer,
      holders: (end < 0 ? present : present.slice(0, end)).map(({ holder }) => holder),
    };
  }

  /** Opaqueness is costly to read on a node, so it is asked only where it would hide something that was found. */
  async #hidden(path: string, layer: number): Promise<boolean> {
    const asked = ancestors(path).map(async (folder) => {
      const above = (await this.#node(folder))?.holders.filter((holder) => this.#layers.indexOf(holder) > layer) ?? [];
      return (await Promise.all(above.map((holder) => holder.opaque(folder)))).includes(true);
    });
    return (await Promise.all(asked)).includes(true);
  }
}
