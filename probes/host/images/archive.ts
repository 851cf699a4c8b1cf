import { basename } from 'node:path';
import * as z from 'zod';
import { BadInput, reasonOf } from '../../errors.ts';
import { type Blobs, readBlobs } from './archive-blobs.ts';
import { type ImageConfig, imageConfig } from './config.ts';
import { MAX_LAYERS, MergedImage } from './merged.ts';

const MAX_MANIFESTS = 1000;

export interface ArchivedImage {
  name: string;
  /** What the index lists it for, else what its configuration says: `linux/arm/v7`. */
  platform: string;
  /** Throws when this image, unlike the rest of the archive, cannot be read. */
  open(): { config: ImageConfig; files: MergedImage };
}

export interface Archive {
  images: ArchivedImage[];
  /** Platforms that are listed and were left out of the archive, or are not Linux. */
  passedOver: string[];
}

const descriptor = z.object({
  mediaType: z.string().default(''),
  digest: z.string(),
  annotations: z.record(z.string(), z.string()).nullish(),
  platform: z.object({ os: z.string(), architecture: z.string(), variant: z.string().optional() }).nullish(),
});
type Descriptor = z.infer<typeof descriptor>;
const ociIndex = z.object({ manifests: z.array(descriptor) });
const ociManifest = z.object({ config: descriptor, layers: z.array(descriptor).nullish() });
const dockerManifest = z.array(
  z.object({ Config: z.string(), RepoTags: z.array(z.string()).nullish(), Layers: z.array(z.string()).nullish() }),
);

const pathOf = ({ digest }: Descriptor): string => `blobs/${digest.replace(':', '/')}`;
const platformName = (platform: Descriptor['platform']): string | undefined =>
  platform ? [platform.os, platform.architecture, platform.variant].filter(Boolean).join('/') : undefined;

function lacking(blobs: Blobs, path: string): Error {
  return new Error(`${path} is not in the archive${blobs.broken === undefined ? '' : `: ${blobs.broken}`}`);
}

function readJson<T>(blobs: Blobs, path: string, schema: z.ZodType<T>): T {
  const blob = blobs.get(path);
  if (!blob) throw lacking(blobs, path);
  try {
    return schema.parse(JSON.parse('json' in blob ? blob.json : ''));
  } catch (cause) {
    // The parser's own message would quote the text, which holds the image's environment.
    throw new Error(`${path} is not the JSON that belongs there`, { cause });
  }
}

/** `paths` gives the members that hold the configuration and the layers. */
function imageOf(
  blobs: Blobs,
  name: string,
  listedFor: string | undefined,
  paths: () => [string, string[]],
): ArchivedImage {
  let platform = listedFor;
  try {
    const [configPath, layerPaths] = paths();
    const config = readJson(blobs, configPath, imageConfig);
    platform ??= platformName(config.platform);
    if (layerPaths.length > MAX_LAYERS) throw new Error(`it has more than ${MAX_LAYERS} layers`);
    if (layerPaths.length !== config.diffIds.length)
      throw new Error('its manifest and its configuration list different numbers of layers');
    const layers = layerPaths.map((path, position) => {
      const blob = blobs.get(path);
      if (!blob) throw lacking(blobs, path);
      if (!('layer' in blob))
        throw new Error(`cannot read the layer ${path}: ${'error' in blob ? blob.error : 'it is not a tar archive'}`);
      const listed = config.diffIds[position];
      if (listed?.startsWith('sha256:') && listed !== blob.layer.diffId)
        throw new Error(`the layer ${path} is damaged: it does not match its digest`);
      return blob.layer;
    });
    return { name, platform: platform ?? 'linux', open: () => ({ config, files: new MergedImage(layers) }) };
  } catch (error) {
    const open = (): never => {
      throw error;
    };
    return { name, platform: platform ?? 'linux', open };
  }
}

/** Attestations, signatures and other artifacts share an index with the images. */
function isArtifact(blobs: Blobs, entry: Descriptor): boolean {
  if (entry.annotations?.['vnd.docker.reference.type'] === 'attestation-manifest' || entry.platform?.os === 'unknown')
    return true;
  try {
    const { config, layers } = readJson(blobs, pathOf(entry), ociManifest);
    const types = [config, ...(layers ?? [])].map(({ mediaType }) => mediaType);
    return types.some((type) => type !== '' && !/\.image\.(config|layer|rootfs|v1)/.test(type));
  } catch {
    return false;
  }
}

function fromIndex(blobs: Blobs, fallbackName: string): Archive {
  const archive: Archive = { images: [], passedOver: [] };
  const queue = readJson(blobs, 'index.json', ociIndex).manifests.map((entry) => {
    const annotations = entry.annotations ?? {};
    const name =
      annotations['io.containerd.image.name'] ?? annotations['org.opencontainers.image.ref.name'] ?? fallbackName;
    return { entry, name, nested: false };
  });
  for (const { entry, name, nested } of queue) {
    if (queue.length > MAX_MANIFESTS) throw new Error(`it lists more than ${MAX_MANIFESTS} manifests`);
    const [blob, platform] = [blobs.get(pathOf(entry)), platformName(entry.platform)];
    if (isArtifact(blobs, entry)) continue;
    // docker save and ctr keep the whole index, with only the platforms that were pulled.
    if (!blob && nested && blobs.broken === undefined) archive.passedOver.push(`${name} (${platform ?? entry.digest})`);
    else if (blob && /index|manifest\.list/.test(entry.mediaType)) {
      queue.push(
        ...readJson(blobs, pathOf(entry), ociIndex).manifests.map((child) => ({ entry: child, name, nested: true })),
      );
    } else {
      const paths = (): [string, string[]] => {
        const { config, layers } = readJson(blobs, pathOf(entry), ociManifest);
        return [pathOf(config), (layers ?? []).map(pathOf)];
      };
      archive.images.push(imageOf(blobs, name, platform, paths));
    }
  }
  return archive;
}

function fromDockerManifest(blobs: Blobs, fallbackName: string): Archive {
  const entries = readJson(blobs, 'manifest.json', dockerManifest);
  if (entries.length > MAX_MANIFESTS) throw new Error(`it lists more than ${MAX_MANIFESTS} manifests`);
  const images = entries.map(({ Config, RepoTags, Layers }) =>
    imageOf(blobs, RepoTags?.[0] ?? fallbackName, undefined, () => [Config, Layers ?? []]),
  );
  return { images, passedOver: [] };
}

/** The Linux images of a `docker save` or OCI archive. Nothing is written to disk. */
export async function readArchive(file: string): Promise<Archive> {
  const name = file === '-' ? 'standard input' : file;
  try {
    const blobs = await readBlobs(file);
    // Only the index lists every platform.
    const list = blobs.get('index.json') ? fromIndex : blobs.get('manifest.json') && fromDockerManifest;
    if (!list)
      throw new Error(
        blobs.broken ?? 'it has no index.json or manifest.json, so it is not a docker save or OCI archive',
      );
    const { images, passedOver } = list(blobs, basename(name));
    const linux = images.filter(({ platform }) => platform.startsWith('linux'));
    if (linux.length === 0) throw new Error('it holds no Linux image');
    const others = images.filter((image) => !linux.includes(image)).map((image) => `${image.name} (${image.platform})`);
    return { images: linux, passedOver: [...passedOver, ...others] };
  } catch (cause) {
    throw new BadInput(`cannot read ${name}: ${reasonOf(cause)}`, { cause });
  }
}
