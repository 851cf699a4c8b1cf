// nodenet on a big-endian machine: Debian's kernel and Node for s390x, under QEMU: npm run test:s390x
import { cpSync, existsSync, readFileSync } from 'node:fs';
import { build } from 'esbuild';
import { execa } from 'execa';
import t from 'tap';
import { readFormat } from '../../probes/host/images/format.ts';
import { cpuOf } from '../../probes/node/cpus.ts';
import { labCache } from '../lab/cluster/programs.ts';
import { scratch } from '../lab/host.ts';
import { namespace, needsRoot } from '../lab/namespace.ts';
import { recordings } from './recordings.ts';

const machine = `${labCache}/s390x`;
const compilers = {
  s390x: 's390x-linux-gnu-gcc',
  arm64: 'aarch64-linux-gnu-gcc',
  ppc64le: 'powerpc64le-linux-gnu-gcc',
  amd64: 'x86_64-linux-gnu-gcc',
};
const skip =
  needsRoot('qemu-system-s390x', 'cpio', 'busybox', 'nft', ...Object.values(compilers)) ||
  (!existsSync(`${machine}/root.cpio`) && 'needs the s390x guest: run test/lab/install.sh --s390x');

const kernel = {
  stuck: ['10.1.2.3 10.1.2.4 81', 'fd00:1:2::3 fd00:1:2::4 81'],
  fromPod: ['hello', 1400],
  tracked: ['10.1.2.4 10.1.2.3 8080'],
  glance: { addresses: ['10.1.2.4', 'fd00:1:2::4'], gateways: ['10.1.2.3'], fixedMacs: [] },
  baseChains: ['output -7 accept', 'forward 300 drop'],
  largeSets: ['many'],
  holds: [true, false],
  unchanged: [true, true],
  notifications: { route: { routine: false }, chains: ['own/out'], process: 'nft (pid)' },
  changed: [true, true],
};

function told(output) {
  const lines = output.split('\n').filter((line) => line.startsWith('{"name"'));
  return Object.fromEntries(lines.map((line) => JSON.parse(line)).map(({ name, value }) => [name, value]));
}

t.setTimeout(0);
t.test('s390x', { skip, timeout: 1_000_000 }, async (t) => {
  const folder = scratch(t);
  for (const path of ['package.json', 'native', 'test/snapshots', 'test/networks'])
    cpSync(path, `${folder}/${path}`, { recursive: true });
  const bundle = 'test/snapshots/inside.js';
  await build({
    ...{ entryPoints: ['test/s390x/inside.ts'], outfile: `${folder}/${bundle}` },
    ...{ bundle: true, platform: 'node', format: 'esm' },
    banner: { js: "import { createRequire as from } from 'node:module'; const require = from(import.meta.url);" },
  });
  async function compileFor(cpu) {
    const { stderr } = await execa(process.execPath, [`${folder}/native/build.js`], { env: { CC: compilers[cpu] } });
    const bytes = readFileSync(`${folder}/native/sockets.node`);
    const format = await readFormat(async (at, length) => bytes.subarray(at, at + length), bytes.length);
    t.same([cpuOf(format), stderr], [cpu, ''], `the native module builds for ${cpu}, with no warning`);
  }

  for (const cpu of ['arm64', 'ppc64le', 'amd64']) await compileFor(cpu);
  const little = told(await (await namespace(t)).sh(`cd ${folder}; ${process.execPath} ${bundle}`));
  t.same([little['byte order'], little.kernel], ['LE', kernel], 'what a little-endian kernel sends is read right');

  await compileFor('s390x');
  // Under QEMU 7.2, the code that V8 compiles while it runs crashes at random places.
  const { stdout } = await execa('test/s390x/guest.sh', [machine, folder, 'node', '--jitless', bundle]);
  const big = told(stdout);
  t.comment(stdout.replace(/^\{"name".*\n?/gm, ''));
  t.same([big['byte order'], big.kernel], ['BE', kernel], 'and what a big-endian one sends');
  for (const path of recordings()) t.same(big[path], little[path] ?? 'a report', `${path} gives the same report`);
});
