// buildah makes the store, with the library that CRI-O uses. CRI-O itself cannot be had, so its socket is a stand-in.
import { writeFileSync } from 'node:fs';
import t from 'tap';
import { readArchive } from '../../probes/host/images/archive.ts';
import { checkArchive } from '../../probes/image/archive.ts';
import { kubeletFiles, scratch, writeTree } from '../lab/host.ts';
import { namespace, needsRoot } from '../lab/namespace.ts';
import { criServer, info } from './cri-server.ts';
import { agentOn, imageVerdicts, podsWanting } from './cycles.ts';
import { accounts, build, elf, ociFiles, otherCpu, program } from './images.ts';
import { assertLayerVerdicts, layerImages } from './layer-cases.ts';

const STORE = '/var/lib/containers/storage';

t.setTimeout(300_000);
t.test("images in CRI-O's store", { skip: needsRoot('buildah'), timeout: 300_000 }, async (t) => {
  const root = writeTree(scratch(t), { ...kubeletFiles, '/outside/passwd': 'app:x:1:1:::\n' });
  const images = [
    ...layerImages.map(({ image }) => image),
    { name: 'foreign', layers: [accounts, { '/bin/app': program(elf(otherCpu)) }], Cmd: ['app'] },
  ];
  const layout = writeTree(scratch(t), await ociFiles(images, 'gzip'));
  const space = await namespace(t);
  // buildah keeps a cache in /var/lib, and names an image after its folder, which must be in lower case.
  await space.sh(`mount -t tmpfs tmpfs /var/lib; cp -r ${layout} /var/lib/layout`);
  const store = ['--root', root + STORE, '--runroot', `${root}/run/containers`, '--storage-driver', 'overlay'];
  const buildah = (...args) => space.exec(['buildah', ...store, ...args]);
  for (const { name } of images) await buildah('pull', '--quiet', `oci:/var/lib/layout:${name}`);

  // CRI-O gives ids without their sha256: prefix.
  const built = (await Promise.all(images.map(build))).map((image) => ({
    ...image,
    id: image.id.slice('sha256:'.length),
  }));
  await criServer(t, `${root}/run/crio/crio.sock`, {
    Version: { 2: 'cri-o', 3: '1.34.0' },
    Status: { 1: {} },
    ListPodSandbox: {},
    ListContainers: {},
    ListImages: { 1: built.map(({ id, name }) => ({ 1: id, 2: name })) },
    ImageFsInfo: { 1: { 2: { 1: `${STORE}/overlay-images` } } },
    ImageStatus(request) {
      const { id, document } = built.find(({ id }) => request.includes(id));
      return { 1: { 1: id }, 2: info({ info: { imageSpec: document } }) };
    },
  });
  const judge = () => agentOn(root, { apiPods: podsWanting(images.map(({ name }) => name)) })(imageVerdicts);
  const lines = await judge();
  assertLayerVerdicts(t, lines);
  t.same(
    lines.filter((line) => !line.includes('case-')),
    ['image.architecture critical foreign'],
  );

  for (const format of ['docker-archive', 'oci-archive']) {
    await buildah('push', '--quiet', built.at(-1).id, `${format}:${root}/${format}.tar:foreign`);
    const results = await checkArchive((await readArchive(`${root}/${format}.tar`)).images);
    t.match(results, [{ problems: { length: 0 } }, { problems: [{ summary: otherCpu }] }], `buildah's ${format}`);
  }

  writeFileSync(`${root}${STORE}/overlay-layers/layers.json`, '[{"id":');
  t.match((await judge())[0], `${STORE}/overlay-layers/layers.json is not understood`);
});
