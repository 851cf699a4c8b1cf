// Reads images from a real containerd's store. The pods that want them are made up; the cluster's test starts real ones.
import { execFileSync } from 'node:child_process';
import fs, { readFileSync, renameSync, rmSync, truncateSync, writeFileSync } from 'node:fs';
import { syncBuiltinESMExports } from 'node:module';
import t from 'tap';
import { listedImages } from '../../probes/image/facts/images.ts';
import { runtimeStatus } from '../../probes/node/runtime.ts';
import { writeTree } from '../lab/host.ts';
import { eventually, needsRoot, nodenet, nodenetCommand } from '../lab/namespace.ts';
import { startContainerd } from './containerd.ts';
import { agentOn, imageVerdicts, podsWanting } from './cycles.ts';
import { accounts, elf, otherCpu, ownCpu, program } from './images.ts';
import { assertLayerVerdicts, layerImages } from './layer-cases.ts';

const options = { skip: needsRoot('containerd', 'ctr'), timeout: 300_000 };
const STORE = '/var/lib/containerd/io.containerd.snapshotter.v1.overlayfs';
const app = { '/bin/app': program(elf(ownCpu)) };
const image = (name, more) => ({
  name: `example.test/${name}:1`,
  layers: [accounts, app],
  User: 'app',
  Cmd: ['app'],
  ...more,
});
t.setTimeout(600_000);

async function nodeWith(t, images, settings) {
  const containerd = await startContainerd(t, settings);
  await containerd.load(images);
  const cycle = agentOn(containerd.root, { apiPods: podsWanting(images.map(({ name }) => name)) });
  const tags = async (facts) => (await facts.get(listedImages)).flatMap(({ tags }) => tags);
  await eventually('CRI to list the images', async () => (await cycle(tags)).length === images.length);
  return { ...containerd, cycle };
}

for (const snapshotter of ['overlayfs', 'native']) {
  t.test(`layers are merged as ${snapshotter} merges them`, options, async (t) => {
    const images = layerImages.map(({ image }) => image);
    const { root, cycle, space } = await nodeWith(t, images, { snapshotter });
    writeTree(root, { '/outside/passwd': 'app:x:1:1:::\n', '/view': null });
    assertLayerVerdicts(t, await cycle(imageVerdicts));
    for (const [index, { title, found, image }] of layerImages.entries()) {
      // The kernel's own view of the mounted image is the oracle.
      const mounted =
        await space.sh(`mkdir /run/view${index}; ctr -n k8s.io images mount --snapshotter ${snapshotter} ${image.name} /run/view${index} >/dev/null
        perl -e 'chroot shift; open F, "/etc/passwd"; print <F>' /run/view${index}`);
      t.equal(mounted.includes('app:'), found, `${title}, when mounted`);
    }
  });
}

t.test('the command, with no API server', options, async (t) => {
  const pause = image('pause', { User: 'nobody:nobody', Env: ['PATH=/bin', 'KEY=planted'], Cmd: ['app', 'planted'] });
  const unused = image('unused', { User: 'ghost', layers: [{ '/bin/app': program(elf(otherCpu)) }] });
  const { root, cycle, space } = await nodeWith(t, [pause, unused]);
  const listing = () => space.sh(`find ${STORE} -printf '%p %s %T@\n'; cat /proc/self/mountinfo`);
  const before = await listing();
  const args = ['check', '--only', 'image', '-o', 'json', '--host-root', root];
  const { stdout } = await nodenet(args);
  t.match(JSON.parse(stdout).findings, {
    length: 1,
    0: { subject: pause.name, severity: 'critical', impact: ['no groups found'] },
  });
  t.equal(await listing(), before, 'nothing was written or mounted');

  const status = await cycle((facts) => facts.get(runtimeStatus));
  t.match(status, {
    cni: { confDir: '/run/cni', binDirs: { length: 1 } },
    lastCniLoadStatus: 'no network config found',
  });
  t.notMatch(JSON.stringify(status) + stdout, 'planted');

  const limited = await space.exec(['setpriv', '--bounding-set=-sys_admin', ...nodenetCommand, ...args], {
    reject: false,
  });
  t.match(JSON.parse(limited.stdout).findings, { length: 1 }, 'it needs no capability for that');
});

t.test('what changes in the store is seen at the next cycle, and harms one image alone', options, async (t) => {
  const own = (name) => image(name, { layers: [{ ...accounts, ...app, [`/${name}`]: '' }] });
  const { root, cycle } = await nodeWith(t, [own('victim'), { ...own('other'), User: 'ghost' }]);
  const others = 'image.user critical example.test/other:1';
  const layer = execFileSync('find', [root + STORE, '-name', 'victim', '-printf', '%h'], { encoding: 'utf8' });
  const harms = [
    [
      '/bin/app',
      (file) => writeFileSync(file, '', { mode: 0o755 }),
      `image.damaged-layer critical ${layer.slice(root.length)}/bin/app`,
    ],
    ['/bin/app', () => undefined, 'image.entrypoint critical example.test/victim:1'],
    ['/etc/passwd', (file) => writeFileSync(file, Buffer.alloc(99)), 'image.damaged-layer critical'],
    ['/etc/passwd', (file) => execFileSync('mkfifo', [file]), 'victim:1: /etc/passwd is not a regular file'],
    ['/etc/passwd', (file) => fs.symlinkSync('passwd', file), 'victim:1: /etc/passwd leads into a loop'],
    [
      '/etc/passwd',
      (file) => (writeFileSync(file, ''), truncateSync(file, 2 ** 40)),
      'victim:1: /etc/passwd is larger than 4 MiB',
    ],
  ];
  t.same(await cycle(imageVerdicts), [others]);
  for (const [path, harm, line] of harms) {
    renameSync(layer + path, `${root}/kept`);
    harm(layer + path);
    t.match(await cycle(imageVerdicts), { length: 2, 0: others, 1: line }, line);
    rmSync(layer + path, { force: true });
    renameSync(`${root}/kept`, layer + path);
    t.same(await cycle(imageVerdicts), [others], 'and it clears');
  }
  const whole = readFileSync(`${layer}/bin/app`);
  writeFileSync(`${layer}/bin/app`, Buffer.alloc(whole.length));
  t.match((await cycle(imageVerdicts))[1], 'image.damaged-layer', 'also in place, at the same size');
});

t.test('with 200 unchanged images a cycle opens no file of the store', options, async (t) => {
  const images = Array.from({ length: 200 }, (_, index) =>
    image(`app-${index}`, {
      layers: [accounts, { ...app, '/etc/id': `${index % 10}` }],
      WorkingDir: `/${index}`,
      User: index === 150 ? 'ghost' : 'app',
    }),
  );
  const { cycle } = await nodeWith(t, images);
  const { open } = fs.promises;
  let opened = 0;
  fs.promises.open = (path, ...rest) => ((opened += Number(path.includes(STORE))), open(path, ...rest));
  syncBuiltinESMExports();
  const expected = ['image.user critical example.test/app-150:1'];
  t.same(await cycle(imageVerdicts), expected);
  t.ok(opened > 10, 'the first cycle does');
  opened = 0;
  t.same(await cycle(imageVerdicts), expected);
  t.equal(opened, 0);
});
