import { execFileSync } from 'node:child_process';
import { truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { execa } from 'execa';
import t from 'tap';
import { readArchive } from '../../probes/host/images/archive.ts';
import { checkArchive } from '../../probes/image/archive.ts';
import { scratch } from '../lab/host.ts';
import { nodenet, nodenetCommand } from '../lab/namespace.ts';
import {
  accounts,
  build,
  compressors,
  digest,
  dockerArchive,
  elf,
  missingGroupOnS390x,
  ociArchive,
  ociFiles,
  program,
  tar,
} from './images.ts';
import { layerCases } from './layer-cases.ts';

const GIB = 2 ** 30;
const name = 'example.test/app:1';
const sound = {
  name,
  architecture: 'arm64',
  layers: [accounts, { '/app': program(elf('arm64')) }],
  Entrypoint: ['/app'],
};
const ghost = { ...sound, name: 'example.test/ghost:1', User: 'ghost' };

t.setTimeout(600_000);

function saved(t, bytes) {
  const file = join(scratch(t), 'image.tar');
  writeFileSync(file, bytes);
  return file;
}

/** One line for each problem, and for each check that could not decide. */
async function verdicts(t, bytes) {
  const results = await checkArchive((await readArchive(saved(t, await bytes))).images);
  return results.flatMap(({ id, problems, undecided }) => [
    ...problems.map(({ severity, subject }) => `${id} ${severity} ${subject}`),
    ...(undecided ? [`${id} ${undecided}`] : []),
  ]);
}

t.test('the command finds the one platform whose image lacks its group', { timeout: 120_000 }, async (t) => {
  const { exitCode, stdout } = await nodenet(['image', '-', '-o', 'json'], {
    input: await ociArchive([missingGroupOnS390x], 'gzip'),
  });
  const { status, findings, notice } = JSON.parse(stdout);
  t.same([exitCode, status, findings.length], [1, 'critical', 1]);
  t.match(findings[0], {
    subject: 'example.test/kube-dns:1.13.0 (linux/s390x)',
    impact: ['unable to find group nobody'],
  });
  t.equal(notice, 'checked linux/amd64, linux/arm64, linux/ppc64le, linux/s390x');
  t.match(await nodenet(['image', saved(t, await dockerArchive([sound]))]), { exitCode: 0, stdout: 'OK' });
});

t.test('every form of archive gives the same verdict', { timeout: 120_000 }, async (t) => {
  const images = [sound, ghost];
  const plain = await ociArchive(images);
  const skippable = Buffer.from('502a4d1803000000616263', 'hex');
  const halves = [plain.subarray(0, 3000), plain.subarray(3000)];
  const forms = {
    'docker save': dockerArchive(images),
    'docker save | gzip': gzipSync(await dockerArchive(images)),
    'plain layers': plain,
    'gzip layers': ociArchive(images, 'gzip'),
    'zstd layers': ociArchive(images, 'zstd'),
    'several gzip members': Buffer.concat(halves.map(compressors.gzip)),
    'several zstd frames': Buffer.concat(halves.flatMap((half) => [skippable, compressors.zstd(half)])),
    'a zstd frame that states its size': execFileSync('zstd', ['-c', '--no-check', saved(t, plain)]),
    'names that start with ./': tar(
      Object.fromEntries(Object.entries(await ociFiles(images)).map(([path, it]) => [`./${path}`, it])),
    ),
  };
  for (const [form, bytes] of Object.entries(forms)) {
    t.same(await verdicts(t, bytes), ['image.user critical example.test/ghost:1 (linux/arm64)'], form);
  }
});

t.test('layers are merged as a runtime merges them', { timeout: 120_000 }, async (t) => {
  for (const [title, { layers, found }] of Object.entries(layerCases)) {
    const lines = await verdicts(t, ociArchive([{ name, layers, User: 'app', Cmd: null }]));
    t.match(lines, found ? { length: 0 } : { length: 1, 0: 'image.user critical' }, title);
  }
});

t.test('each image is held to the platform that it is listed for', { timeout: 120_000 }, async (t) => {
  const platforms = [
    sound,
    { ...sound, architecture: 's390x' },
    { ...sound, listedAs: 'riscv64' },
    { ...sound, architecture: 'ppc64le', layers: [{ '/app': program('') }] },
    { ...ghost, architecture: 'amd64', absent: true },
    { ...ghost, os: 'windows' },
  ];
  const bytes = await ociArchive([{ name, platforms }]);
  t.same(await verdicts(t, bytes), [
    `image.architecture critical ${name} (linux/s390x)`,
    `image.architecture critical ${name} (linux/riscv64)`,
    `image.entrypoint critical ${name} (linux/ppc64le)`,
  ]);
  t.same((await readArchive(saved(t, bytes))).passedOver, [`${name} (linux/amd64)`, `${name} (windows/arm64)`]);
});

t.test('a bad layer costs only its own image', { timeout: 120_000 }, async (t) => {
  const own = await tar({ '/app': program(elf('arm64')), '/data': 'x'.repeat(3000) });
  const harms = {
    'does not match its digest': ['plain', (bytes) => Buffer.from(bytes).fill(1, 2000, 2001)],
    'it is cut off': ['gzip', (bytes) => bytes.subarray(0, -20)],
    'zstd data is cut off': ['zstd', (bytes) => bytes.subarray(0, -20)],
    'zstd window is larger than 128 MiB': ['zstd', (bytes) => Buffer.from(bytes).fill(0xa0, 5, 6)],
    'not a tar archive': ['plain', () => 'x'.repeat(2000)],
    'is not in the archive': ['plain', () => null],
  };
  for (const [reason, [compression, harm]] of Object.entries(harms)) {
    const files = await ociFiles([{ ...sound, layers: [own] }, ghost], compression);
    const path = `blobs/${digest(compressors[compression](own)).replace(':', '/')}`;
    const lines = await verdicts(t, tar({ ...files, [path]: harm(files[path]) }));
    t.match(
      lines.slice(0, 2),
      ['image.user critical example.test/ghost', new RegExp(`^image.user ${name}.*${reason}`)],
      reason,
    );
  }
});

t.test('a manifest that leaves a layer out is an error, not a missing program', async (t) => {
  const { json, tars } = await build(sound);
  const manifest = JSON.stringify([{ Config: 'config.json', RepoTags: [name], Layers: ['layer.tar'] }]);
  const lines = await verdicts(t, tar({ 'config.json': json, 'layer.tar': tars[0], 'manifest.json': manifest }));
  t.match(lines, Array(3).fill('list different numbers of layers'));
});

t.test('what is no image archive is refused with the cause', { timeout: 120_000 }, async (t) => {
  const whole = await ociArchive([sound]);
  const inputs = {
    'it is empty': '',
    'it is cut off': whole.subarray(0, 3000),
    'it is not a tar archive': 'FROM scratch\n'.repeat(100),
    'no index.json or manifest.json': await tar(accounts),
    'index.json is not the JSON that belongs there': await tar({ 'index.json': '{"planted' }),
    'it holds no Linux image': await tar({ 'manifest.json': '[]' }),
    'compressed with xz': Buffer.from('fd377a585a0000', 'hex'),
  };
  for (const [reason, bytes] of Object.entries(inputs))
    await t.rejects(readArchive(saved(t, bytes)), { message: reason }, reason);
  await t.rejects(readArchive(scratch(t)), { message: 'it is a directory' });
  t.match(await nodenet(['image', '/absent.tar']), {
    exitCode: 2,
    stderr: /^nodenet: cannot read \/absent.tar: no such file or directory$/,
  });
});

t.test('an archive that is cut anywhere never passes, and never hangs', { timeout: 120_000 }, async (t) => {
  for (const compression of ['plain', 'gzip', 'zstd']) {
    const { 'index.json': index, ...rest } = await ociFiles([sound], compression);
    const whole = await tar({ 'index.json': index, ...rest });
    for (let end = 100; end < whole.length - 2048; end += 256) {
      const lines = await verdicts(t, whole.subarray(0, end)).catch(({ message }) => [message]);
      t.match(lines[0], /cut off|not in the archive/, `${compression} at ${end}`);
    }
  }
});

t.test('past a limit comes a quick refusal, in little memory', { timeout: 300_000 }, async (t) => {
  /** A tar header that declares `size` bytes, in the base-256 form that large files need. */
  async function declaring(size) {
    const header = (await tar({ huge: '' })).subarray(0, 512).fill(0, 124, 136).fill(0x80, 124, 125).fill(32, 148, 156);
    header.writeUIntBE(size, 130, 6);
    header.write(
      `${header
        .reduce((sum, byte) => sum + byte)
        .toString(8)
        .padStart(6, '0')}\0`,
      148,
    );
    return header;
  }
  // Repeated-byte blocks: four bytes for each 128 KiB, and 100 GiB in all.
  const zeros = Buffer.concat([Buffer.from('28b52ffd0038', 'hex'), Buffer.alloc(4 * 8192 * 100, '02001000', 'hex')]);
  const passwd = gzipSync(await tar({ '/etc/passwd': 'x'.repeat(4_000_000) }));
  // The folders that a path implies count too.
  const deep = Object.fromEntries(Array.from({ length: 26_000 }, (_, n) => [`${n}${'/d'.repeat(40)}`, null]));
  const sparse = saved(t, 'x');
  truncateSync(sparse, 33 * GIB);
  const files = {
    'larger than 32 GiB': sparse,
    'it is larger than 32 GiB': saved(t, gzipSync(await declaring(40 * GIB))),
    'unpacks to more than 64 GiB': saved(
      t,
      await tar({ layer: Buffer.concat([compressors.zstd(await declaring(100 * GIB)), zeros]) }),
    ),
    'that belong to no file': saved(t, zeros),
    'more than 1,000,000 files': saved(t, await tar({ layer: gzipSync(await tar(deep)) })),
    'take more than 128 MiB': saved(
      t,
      await tar(Object.fromEntries(Array.from({ length: 200 }, (_, n) => [n, passwd]))),
    ),
  };
  for (const [reason, file] of Object.entries(files)) {
    // The caps are on the data segment and on CPU time, which a busy machine does not stretch.
    const capped = ['--data=1073741824', '--cpu=20', ...nodenetCommand, 'image', file];
    t.match(await execa('prlimit', capped, { reject: false }), { exitCode: 2, stderr: reason }, reason);
  }
});
