import { writeFileSync } from 'node:fs';
import { addressAt } from '../../probes/address.ts';
import { base, ociArchive } from '../image/images.ts';
import { startCluster } from '../lab/cluster.ts';
import { scratch, writeTree } from '../lab/host.ts';
import { namespace, nodenetCommand } from '../lab/namespace.ts';
import { nodeWithServices, proveSight, times } from './loads.ts';
import { costOf, env, inTurns, TIME, timed, timedCheck } from './measure.ts';

/** Gives the measure of one pass on a node with a hundred Services, after `grow` has added to it. */
const grown = (grow) => async (t, count) => {
  const lab = await nodeWithServices(t, 'iptables-nft', grow ? 100 : count);
  await grow?.(lab, count);
  await proveSight(lab);
  return () => timedCheck(lab.node, '--host-root', lab.root);
};

const batch = (line) =>
  grown(({ node }, count) => node.exec(['ip', '-batch', '-'], { input: `${times(count, line).join('\n')}\n` }));

const leases = grown(({ root }, count) => {
  const lease = (index) => [
    `/var/lib/cni/networks/lab/${addressAt('10.245.0.0/16', 2 + index)}`,
    `${String(index).padStart(64, 'a')}\r\neth0`,
  ];
  const ranges = [[{ subnet: '10.244.1.0/24' }, { subnet: '10.245.0.0/16' }]];
  const plugins = [{ type: 'bridge', bridge: 'cni0', isGateway: true, ipam: { type: 'host-local', ranges } }];
  writeTree(root, {
    ...Object.fromEntries(times(count, lease)),
    '/etc/cni/net.d/10-lab.conflist': JSON.stringify({ cniVersion: '1.0.0', name: 'lab', plugins }),
  });
});

/** Images that differ in their top layer. The first names a user that it lacks. */
async function archiveOf(t, count) {
  const archive = `${scratch(t)}/images.tar`;
  const image = (index) => ({
    name: `example.test/app:${index}`,
    User: index ? 'app' : 'missing',
    layers: [base, { '/version': `${index}` }],
  });
  writeFileSync(archive, await ociArchive(times(count, image), 'gzip'));
  return archive;
}

async function imagesInArchive(t, count) {
  const archive = await archiveOf(t, count);
  const where = await namespace(t);
  if ((await where.nodenet(['image', archive])).exitCode !== 1) throw new Error('the planted fault was not found');
  return () => timed(where, [...nodenetCommand, 'image', archive]);
}

let started;

/** Each call fills another node of one real cluster, with a pod for each image. */
async function imagesInUse(t, count) {
  const cluster = await (started ??= startCluster(t));
  const node = cluster.nodes.shift();
  await node.importImage(await archiveOf(t, count));
  const pods = times(count, (index) => `${node.name}-${index}`);
  for (const [index, pod] of pods.entries()) await cluster.createPod(pod, node, { image: `example.test/app:${index}` });
  await cluster.wait('--for=condition=Ready', ...pods.slice(1).map((pod) => `pod/${pod}`));
  const { findings } = await node.check(['--only=image'], { credentials: true });
  if (findings.map(({ check }) => check).join() !== 'image.user') throw new Error('the planted fault was not found');
  return async () => costOf(await node.nodenet(['check'], { credentials: true, under: TIME, env, stdout: 'ignore' }));
}

const loads = {
  Services: [1000, grown()],
  interfaces: [100, batch((index) => `link add veth${index} master cni0 up type veth peer name peer${index}`)],
  routes: [1000, batch((index) => `route add ${addressAt('172.16.0.0/12', index * 64)}/26 via 10.77.0.12`)],
  leases: [250, leases],
  'images in an archive': [20, imagesInArchive],
  'images in use': [10, imagesInUse],
};

/** One whole pass at some size, and at ten times that. */
export async function scaling(t) {
  const figures = {};
  for (const [name, [count, stage]] of Object.entries(loads)) {
    const [small, large] = await inTurns(3, await stage(t, count), await stage(t, count * 10));
    figures[`${count} → ${count * 10} ${name}`] =
      `CPU ${(large.cpu / small.cpu).toFixed(1)}×, memory ${(large.mib / small.mib).toFixed(1)}×`;
  }
  return figures;
}
