// The agent's image, built from the Dockerfile once for all the tests that see the same sources.
import { createHash } from 'node:crypto';
import { existsSync, readFileSync } from 'node:fs';
import { execa } from 'execa';
import { projectRoot } from '../namespace.ts';
import { labCache, needsCluster } from './programs.ts';

const SCRIPT = 'test/lab/cluster/build-image.sh';
const read = (path) => readFileSync(projectRoot + path, 'utf8');

/** The name that the shipped manifests ask for. */
export const agentImage = `localhost/nodenet:${JSON.parse(read('package.json')).version}`;

/** The `skip` option of a test that runs the image on a cluster, and needs these programs besides. */
export const needsImage = (...programs) =>
  needsCluster('buildah', 'debootstrap', 'flock', ...programs) ||
  (!existsSync(`${labCache}/node24/bin/node`) && 'needs Node 24 in the lab: run test/lab/install.sh');

async function hashOfInputs() {
  const context = read('.dockerignore').match(/(?<=^!).*/gm);
  const { stdout } = await execa('find', ['Dockerfile', SCRIPT, ...context, '-type', 'f'], { cwd: projectRoot });
  const hash = createHash('sha256');
  for (const path of stdout.split('\n').sort()) hash.update(`${path}\0${read(path)}\0`);
  return hash.digest('hex').slice(0, 16);
}

/** Resolves to the file of a `docker save` archive that holds `agentImage`. */
export async function buildAgentImage() {
  const archive = `${labCache}/nodenet-${await hashOfInputs()}.tar`;
  const build = ['unshare', '--mount', 'bash', SCRIPT, labCache, archive, agentImage];
  await execa('flock', [`${labCache}/image.lock`, ...build], { cwd: projectRoot });
  return archive;
}
