// Makes container images in memory, with no tool and no root.
import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { existsSync, readFileSync } from 'node:fs';
import { buffer } from 'node:stream/consumers';
import { gzipSync } from 'node:zlib';
import { pack } from 'tar-stream';

const cpus = {
  amd64: [62, 64, false],
  arm64: [183, 64, false],
  arm: [40, 32, false],
  386: [3, 32, false],
  ppc64le: [21, 64, false],
  ppc64: [21, 64, true],
  s390x: [22, 64, true],
  riscv64: [243, 64, false],
};

/** This machine's CPU, and one whose programs it cannot run. */
export const ownCpu = { x64: 'amd64', ppc64: 'ppc64le' }[process.arch] ?? process.arch;
export const otherCpu = ownCpu === 's390x' ? 'amd64' : 's390x';

/** An ELF file with true headers and no code. `claims` is the size that its one segment says the file has. */
export function elf(cpu, { loader = '', loaderAt = 256, claims = 512 } = {}) {
  const [machine, bits, big] = cpus[cpu];
  const file = Buffer.alloc(Math.max(512, loaderAt + loader.length + 1));
  const word = bits / 8;
  const put = (at, width, value) => {
    const bytes = Buffer.from(value.toString(16).padStart(width * 2, '0'), 'hex');
    (big ? bytes : bytes.reverse()).copy(file, at);
  };
  const [headerBytes, entryBytes] = bits === 64 ? [64, 56] : [52, 32];
  const segments = [...(loader ? [[3, loaderAt, loader.length + 1]] : []), [1, 0, claims]];
  Buffer.from([0x7f, 0x45, 0x4c, 0x46, bits / 32, big ? 2 : 1, 1]).copy(file);
  put(16, 2, 2);
  put(18, 2, machine);
  put(20, 4, 1);
  put(24 + word, word, headerBytes);
  [headerBytes, entryBytes, segments.length].forEach((value, index) => put(headerBytes - 12 + 2 * index, 2, value));
  segments.forEach(([type, offset, size], index) => {
    const at = headerBytes + index * entryBytes;
    put(at, 4, type);
    put(at + word, word, offset);
    put(at + 4 * word, word, size);
    put(at + 5 * word, word, size);
  });
  file.write(loader, loaderAt);
  return file;
}

export const program = (content) => ({ content, mode: 0o755 });

/** A value is the content, `{ content, mode }`, `{ link }`, `{ hardLink }`, `{ type }`, or null for a folder. */
export function tar(files) {
  const archive = pack();
  for (const [path, value] of Object.entries(files)) {
    const header = { name: path.replace(/^\//, ''), mtime: new Date(0) };
    if (value === null) archive.entry({ ...header, type: 'directory', mode: 0o755 });
    else if (typeof value.link === 'string') archive.entry({ ...header, type: 'symlink', linkname: value.link });
    else if (value.hardLink) archive.entry({ ...header, type: 'link', linkname: value.hardLink.slice(1), mode: 0o755 });
    else if (value.type) archive.entry({ ...header, ...value });
    else archive.entry({ ...header, mode: value.mode ?? 0o644 }, value.content ?? value);
  }
  archive.finalize();
  return buffer(archive);
}

export const accounts = {
  '/etc': null,
  '/etc/passwd':
    'root:x:0:0::/:/bin/sh\napp:$6$planted-hash:1000:1000::/:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n',
  '/etc/group': 'root:x:0:\nstaff:x:50:\nnogroup:x:65534:\n',
};

/** A layer with accounts and a shell that really runs, where busybox is installed. It lacks the group `nobody`. */
export const base = {
  ...accounts,
  '/bin': null,
  '/bin/busybox': program(existsSync('/usr/bin/busybox') ? readFileSync('/usr/bin/busybox') : elf(ownCpu)),
  ...Object.fromEntries(['sh', 'sleep', 'env'].map((name) => [`/bin/${name}`, { link: 'busybox' }])),
};

export const digest = (bytes) => `sha256:${createHash('sha256').update(bytes).digest('hex')}`;

/**
 * An image is `{ name, layers, architecture, os, ...config }`, where `config` is as in OCI: User, Entrypoint, Cmd, Env.
 * A layer is files as `tar` takes them, or a finished tar. Left out, they make an image that sleeps.
 */
export async function build({ name, layers = [base], architecture = ownCpu, os = 'linux', ...config }) {
  const tars = await Promise.all(layers.map((layer) => (Buffer.isBuffer(layer) ? layer : tar(layer))));
  const document = {
    architecture,
    os,
    config: { Env: ['PATH=/bin'], Cmd: ['sleep', 'inf'], ...config },
    rootfs: { type: 'layers', diff_ids: tars.map(digest) },
  };
  const json = JSON.stringify(document);
  return { name, tars, document, json, id: digest(json) };
}

export const compressors = {
  plain: (bytes) => bytes,
  gzip: (bytes) => gzipSync(bytes, { level: 1 }),
  zstd: (bytes) => execFileSync('zstd', ['-c'], { input: bytes, maxBuffer: Infinity }),
};

const OCI = 'application/vnd.oci.image';

/**
 * The members of an OCI archive. An image with `platforms`, a list of images, becomes an index, with an attestation
 * as BuildKit adds it. There, `listedAs` is the architecture in the index, and `absent` leaves the image's blobs out.
 */
export async function ociFiles(images, compression = 'plain') {
  const files = { 'oci-layout': '{"imageLayoutVersion":"1.0.0"}' };
  const blob = (mediaType, content, absent) => {
    const bytes = Buffer.isBuffer(content) ? content : Buffer.from(JSON.stringify(content));
    if (!absent) files[`blobs/${digest(bytes).replace(':', '/')}`] = bytes;
    return { mediaType, digest: digest(bytes), size: bytes.length };
  };
  const manifest = (config, layers, absent) => {
    const mediaType = `${OCI}.manifest.v1+json`;
    const content = { schemaVersion: 2, mediaType, config: blob(`${OCI}.config.v1+json`, config, absent), layers };
    return blob(mediaType, content, absent);
  };
  async function single({ absent, ...image }) {
    const { tars, document } = await build(image);
    const type = `${OCI}.layer.v1.tar${compression === 'plain' ? '' : `+${compression}`}`;
    return manifest(
      document,
      tars.map((layer) => blob(type, compressors[compression](layer), absent)),
      absent,
    );
  }
  async function index(platforms) {
    const manifests = [];
    for (const { listedAs, ...image } of platforms) {
      const platform = { os: image.os ?? 'linux', architecture: listedAs ?? image.architecture ?? ownCpu };
      manifests.push({ ...(await single(image)), platform });
    }
    const unknown = { os: 'unknown', architecture: 'unknown' };
    const statement = blob('application/vnd.in-toto+json', { _type: 'https://in-toto.io/Statement/v0.1' });
    const annotations = { 'vnd.docker.reference.type': 'attestation-manifest' };
    manifests.push({ ...manifest(unknown, [statement]), platform: unknown, annotations });
    return blob(`${OCI}.index.v1+json`, { schemaVersion: 2, mediaType: `${OCI}.index.v1+json`, manifests });
  }
  const manifests = [];
  for (const image of images) {
    const annotations = { 'io.containerd.image.name': image.name, 'org.opencontainers.image.ref.name': image.name };
    manifests.push({ ...(await (image.platforms ? index(image.platforms) : single(image))), annotations });
  }
  return { ...files, 'index.json': JSON.stringify({ schemaVersion: 2, manifests }) };
}

export const ociArchive = async (images, compression) => tar(await ociFiles(images, compression));

/** As `docker save` wrote it before version 25, with a symlink for a repeated layer. */
export async function dockerArchive(images) {
  const files = {};
  const stored = new Map();
  const manifest = [];
  for (const { name, tars, json, id } of await Promise.all(images.map(build))) {
    const Layers = tars.map((layer, position) => {
      const path = `${id.slice(7, 19)}${position}/layer.tar`;
      files[path] ??= stored.has(digest(layer)) ? { link: `../${stored.get(digest(layer))}` } : layer;
      if (!stored.has(digest(layer))) stored.set(digest(layer), path);
      return path;
    });
    files[`${id.slice(7)}.json`] = json;
    manifest.push({ Config: `${id.slice(7)}.json`, RepoTags: [name], Layers });
  }
  return tar({ ...files, 'manifest.json': JSON.stringify(manifest) });
}

/** kube-dns 1.13.0 in small: USER names the group `nobody`, which only the image for s390x lacks. */
export const missingGroupOnS390x = {
  name: 'example.test/kube-dns:1.13.0',
  platforms: ['amd64', 'arm64', 'ppc64le', 's390x'].map((architecture) => ({
    architecture,
    User: 'nobody:nobody',
    Entrypoint: ['/kube-dns'],
    layers: [
      architecture === 's390x' ? accounts : { ...accounts, '/etc/group': 'root:x:0:\nnobody:x:65534:\n' },
      { '/kube-dns': program(elf(architecture)) },
    ],
  })),
};
