import { createHash } from 'node:crypto';
import { basename, dirname } from 'node:path/posix';
import * as z from 'zod';
import { Absent, reasonOf } from '../../errors.ts';
import type { Disk } from '../io/disk.ts';
import { batched } from './batch.ts';
import { type Bolt, queryBolt } from './bolt.ts';
import { MAX_LAYERS } from './merged.ts';
import { readParts } from './read-at.ts';

const MAX_LIST_MIB = 32;

/** Returns the node's folders that hold an image's layers, lowest first. `Absent` where there are none to read. */
export type Store = (id: string, diffIds: string[]) => Promise<string[]>;

function lineage<T>(top: T | undefined, parentOf: (layer: T) => T | undefined): T[] {
  const layers: T[] = [];
  for (let layer = top; layer !== undefined; layer = parentOf(layer)) {
    if (layers.unshift(layer) > MAX_LAYERS) throw new Error(`it has more than ${MAX_LAYERS} layers`);
  }
  return layers;
}

const notUnpacked = (): Absent => new Absent('the runtime has not unpacked it');

const chainId = (diffIds: string[]): string =>
  diffIds.reduce((chain, diffId) => `sha256:${createHash('sha256').update(`${chain} ${diffId}`).digest('hex')}`);

const uvarint = (bytes: Buffer): number => bytes.reduceRight((value, byte) => value * 128 + (byte & 0x7f), 0);

/** For each chain id, the numbers of its snapshot and of those below. The key `k8s.io/<n>/<name>` holds another number. */
async function snapshotNumbers(bolt: Bolt, chains: string[]): Promise<Map<string, number[]>> {
  const all = await bolt.open((await bolt.open(bolt.root.get('v1'))).get('snapshots'));
  // One that was removed stays until it is collected, beside any newer one of the same name.
  const keys = [...all.keys()].filter((key) => key.startsWith('k8s.io/'));
  const newest = new Map(keys.sort((a, b) => a.length - b.length).map((key) => [basename(key), key]));
  const wanted = new Set(chains.flatMap((chain) => newest.get(chain) ?? []));
  const snapshots = new Map<string | undefined, { number: number; parent: string | undefined }>();
  for (const key of wanted) {
    const fields = await bolt.open(all.get(key));
    const parent = fields.get('parent')?.toString();
    snapshots.set(key, { number: uvarint(fields.get('id') ?? Buffer.alloc(0)), parent });
    if (parent) wanted.add(parent);
  }
  const below = (chain: string): number[] =>
    lineage(snapshots.get(newest.get(chain)), ({ parent }) => snapshots.get(parent)).map(({ number }) => number);
  return new Map(chains.map((chain) => [chain, below(chain)]));
}

// containerd's API gives an image's folders only to whoever makes a snapshot of it, which is a write.
function containerdStore(disk: Disk, root: string, folders: (numbers: number[]) => string[]): Store {
  const ask = batched(async (chains) => {
    const database = await disk.locate(`${root}/metadata.db`);
    if (!database?.stats.isFile()) throw new Absent(`${root}/metadata.db was not found`);
    return readParts(database.real, chains.join(), (read) =>
      queryBolt(read, (bolt) => snapshotNumbers(bolt, chains)),
    ).catch((cause: unknown) => {
      throw new Error(`cannot read ${database.path}: ${reasonOf(cause)}`, { cause });
    });
  });
  return async (_id, diffIds) => {
    if (diffIds.length === 0) throw notUnpacked();
    const chain = chainId(diffIds);
    const numbers = (await ask(chain)).get(chain) ?? [];
    if (numbers.length === 0) throw notUnpacked();
    return folders(numbers).map((folder) => `${root}/snapshots/${folder}`);
  };
}

const records = z.array(z.object({ id: z.hex(), layer: z.string().optional(), parent: z.string().optional() }));
type Records = Map<string | undefined, z.infer<typeof records>[number]>;

/** containers/storage, which CRI-O shares with podman and buildah. */
function crioStore(disk: Disk, root: string): Store {
  async function list(name: string): Promise<Records> {
    const text = (await disk.text(`${root}/${name}`, MAX_LIST_MIB * 2 ** 20)) ?? '[]';
    try {
      return new Map(records.parse(JSON.parse(text) ?? []).map((record) => [record.id, record]));
    } catch (cause) {
      throw new Error(`${root}/${name} is not understood`, { cause });
    }
  }
  let lists: Promise<[Records, Records, Records]> | undefined;
  return async (id) => {
    lists ??= Promise.all([
      list('overlay-images/images.json'),
      list('overlay-layers/layers.json'),
      list('overlay-layers/volatile-layers.json'),
    ]);
    const [images, lasting, volatile] = await lists;
    const layer = (name: string | undefined): ReturnType<Records['get']> => lasting.get(name) ?? volatile.get(name);
    const layers = lineage(layer(images.get(id.replace(/^sha256:/, ''))?.layer), ({ parent }) => layer(parent));
    // An additional image store may hold the image, or its lower layers.
    if (!layers[0] || layers[0].parent) throw new Absent(`its layers are not all in ${root}`);
    return layers.map(({ id }) => `${root}/overlay/${id}/diff`);
  };
}

const overlay = (disk: Disk, root: string): Store =>
  containerdStore(disk, root, (numbers) => numbers.map((number) => `${number}/fs`));

/** By the name of the folder that the runtime gives as its image filesystem. */
const stores: Record<string, ((disk: Disk, folder: string) => Store) | undefined> = {
  'io.containerd.snapshotter.v1.overlayfs': overlay,
  // Each of its snapshots is a whole copy.
  'io.containerd.snapshotter.v1.native': (disk, root) =>
    containerdStore(disk, root, (numbers) => numbers.slice(-1).map(String)),
  'overlay-images': (disk, folder) => crioStore(disk, dirname(folder)),
};

/** One cycle's view of the store in `folder`. */
export function openStore(disk: Disk, folder: string): Store {
  const unreadable = new Absent(`the image store ${folder} is of a kind whose files nodenet cannot read`);
  return stores[basename(folder)]?.(disk, folder) ?? (() => Promise.reject(unreadable));
}
