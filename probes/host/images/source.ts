import pLimit from 'p-limit';
import * as z from 'zod';
import type { CriCall } from '../cri/grpc.ts';
import { embeddedJson } from '../cri/objects.ts';
import { CycleCache } from '../io/cache.ts';
import type { Cycle } from '../source.ts';
import { type AccountFile, type AccountLookup, lookUpAccount } from './accounts.ts';
import { type BinfmtHandler, readBinfmt } from './binfmt.ts';
import { type ImageConfig, imageConfig, type Invocation } from './config.ts';
import { type Step, traceLaunch } from './launch.ts';
import type { MergedImage } from './merged.ts';
import { openStore, type Store } from './store.ts';
import { UnpackedLayers, type Witnesses } from './unpacked.ts';

const IMAGES_AT_ONCE = 16;

const listed = z.object({
  id: z.string(),
  tags: z.array(z.string()),
  digests: z.array(z.string()),
  pinned: z.boolean(),
});
export type ListedImage = z.infer<typeof listed>;
const imageList = z.object({ images: z.array(listed) }).transform(({ images }) => images);
const idOnly = z.object({ image: z.object({ id: z.string() }).nullable() }).transform(({ image }) => image?.id);

const described = z
  .object({
    image: z.object({ uid: z.object({ value: z.number() }).nullable(), username: z.string() }).nullable(),
    info: z.object({ info: embeddedJson(z.object({ imageSpec: imageConfig.nullish() })).optional() }),
  })
  .transform(({ image, info }) => {
    if (!image) return undefined;
    // Every runtime tells the kubelet this much.
    return info.info?.imageSpec ?? imageConfig.parse({ config: { User: String(image.uid?.value ?? image.username) } });
  });

const storeFolder = z
  .object({ filesystems: z.array(z.object({ id: z.object({ mountpoint: z.string() }) })) })
  .transform(({ filesystems }) => filesystems[0]?.id.mountpoint ?? '');

export interface FromFiles<T> {
  value: T;
  /** Opaque directories could not be seen, so a file that was found may in truth be hidden. */
  unsure: boolean;
}

/** The methods that read files throw `Absent` where the store is not one that can be read. */
export interface ImageSource {
  images(socket: string): Promise<ListedImage[]>;
  /** The image that a pod means by this name, where it has been pulled. */
  imageId(socket: string, name: string): Promise<string | undefined>;
  imageConfig(socket: string, id: string): Promise<ImageConfig | undefined>;
  imageAccount(socket: string, id: string, file: AccountFile, name: string): Promise<FromFiles<AccountLookup>>;
  imageLaunch(socket: string, id: string, invocation: Invocation): Promise<FromFiles<Step[]>>;
  binfmtHandlers(): Promise<BinfmtHandler[] | undefined>;
}

export function imageSource(): (cycle: Cycle, call: CriCall) => ImageSource {
  const configs = new CycleCache<ImageConfig | undefined>();
  const accounts = new CycleCache<FromFiles<AccountLookup> & { witnesses: Witnesses }>();
  const launches = new CycleCache<FromFiles<Step[]> & { witnesses: Witnesses }>();

  return (cycle, call) => {
    for (const cache of [configs, accounts, launches]) cache.nextCycle();
    const unpacked = new UnpackedLayers(cycle);
    const limit = pLimit(IMAGES_AT_ONCE);
    let store: Promise<Store> | undefined;

    // An image's id is the digest of its configuration.
    const config = (socket: string, id: string): Promise<ImageConfig | undefined> =>
      configs.get(id, () => call(socket, 'ImageStatus', { image: { image: id }, verbose: true }, described), Boolean);

    /** A sound answer stands while the files that it read do. Any other also falls when a missing file appears. */
    async function examine<T>(
      cache: CycleCache<FromFiles<T> & { witnesses: Witnesses }>,
      [socket, id, ...question]: [socket: string, id: string, ...question: unknown[]],
      ask: (image: MergedImage) => Promise<T>,
      sound: (value: T) => boolean,
    ): Promise<FromFiles<T>> {
      const read = async (): Promise<FromFiles<T> & { witnesses: Witnesses }> => {
        store ??= call(socket, 'ImageFsInfo', {}, storeFolder).then((folder) => openStore(cycle.disk, folder));
        const folders = await (await store)(id, (await config(socket, id))?.diffIds ?? []);
        const { value, unsure, read, looked } = await limit(() => unpacked.examine(folders, ask));
        return { value, unsure, witnesses: sound(value) ? read : looked };
      };
      const key = JSON.stringify([id, question]);
      const { value, unsure } = await cache.get(key, read, ({ witnesses }) => unpacked.unchanged(witnesses));
      return { value, unsure };
    }

    return {
      images: (socket) => call(socket, 'ListImages', {}, imageList),
      imageId: (socket, name) => call(socket, 'ImageStatus', { image: { image: name } }, idOnly),
      imageConfig: config,
      imageAccount: (socket, id, file, name) =>
        examine(
          accounts,
          [socket, id, file, name],
          (image) => lookUpAccount(image, file, name),
          ({ result }) => result === 'found',
        ),
      imageLaunch: (socket, id, invocation) =>
        examine(
          launches,
          [socket, id, invocation],
          (image) => traceLaunch(image, invocation),
          (steps) => !steps.some(({ format }) => format.kind === 'missing' || format.kind === 'not-executable'),
        ),
      binfmtHandlers: () => readBinfmt(cycle),
    };
  };
}
