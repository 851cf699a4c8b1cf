// The images that every node starts with, made from the machine's programs because the lab reaches no registry.
import { createHash } from 'node:crypto';
import { cpSync, readFileSync } from 'node:fs';
import { execa } from 'execa';
import { writeTree } from '../host.ts';
import { kubernetesBin } from './programs.ts';

const ARCHITECTURE = { x64: 'amd64', ppc64: 'ppc64le' }[process.arch] ?? process.arch;

async function busyboxLayer(root) {
  const applets = (await execa('busybox', ['--list'])).stdout.split('\n').filter((name) => name !== 'busybox');
  writeTree(root, {
    ...Object.fromEntries(applets.map((name) => [`/bin/${name}`, { link: 'busybox' }])),
    '/tmp': null,
    '/etc/passwd': 'root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n',
    '/etc/group': 'root:x:0:\nnobody:x:65534:\n',
  });
  cpSync('/usr/bin/busybox', `${root}/bin/busybox`);
}

const layers = {
  busybox: busyboxLayer,
  coredns: (root) => cpSync(`${kubernetesBin}/coredns`, `${root}/coredns`),
};

const images = [
  { name: 'pause', layer: 'busybox', command: ['sleep', 'inf'] },
  { name: 'busybox', layer: 'busybox', command: ['sh'] },
  { name: 'coredns', layer: 'coredns', command: ['/coredns'] },
];

/** Writes lab.test/pause:1, lab.test/busybox:1 and lab.test/coredns:1 as one `docker save` archive in a folder. */
export async function writeLabImages(folder) {
  for (const [name, fill] of Object.entries(layers)) {
    await fill(`${folder}/${name}`);
    await execa('tar', ['--create', '--remove-files', `--file=${name}.tar`, `--directory=${name}`, '.'], {
      cwd: folder,
    });
  }
  const files = { 'manifest.json': [] };
  for (const { name, layer, command } of images) {
    const digest = createHash('sha256').update(readFileSync(`${folder}/${layer}.tar`));
    files['manifest.json'].push({ Config: `${name}.json`, RepoTags: [`lab.test/${name}:1`], Layers: [`${layer}.tar`] });
    files[`${name}.json`] = {
      architecture: ARCHITECTURE,
      os: 'linux',
      config: { Env: ['PATH=/bin'], Cmd: command },
      rootfs: { type: 'layers', diff_ids: [`sha256:${digest.digest('hex')}`] },
    };
  }
  writeTree(folder, Object.fromEntries(Object.entries(files).map(([name, json]) => [name, JSON.stringify(json)])));
  const members = [...Object.keys(files), ...Object.keys(layers).map((name) => `${name}.tar`)];
  await execa('tar', ['--create', '--remove-files', '--file=images.tar', ...members], { cwd: folder });
  return `${folder}/images.tar`;
}
