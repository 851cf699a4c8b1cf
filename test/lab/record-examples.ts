// Records examples/ on the lab's cluster: `npm run examples`, as root.
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { base, elf, ociArchive, otherCpu, program } from '../image/images.ts';
import { startCluster } from './cluster.ts';
import { scratch } from './host.ts';
import { closeKubeletPort, leaveCalicoConfig, redirectToLoopback, rejectForwarding } from './incidents.ts';
import { eventually } from './namespace.ts';

const endings = [];
const t = { teardown: (ending) => endings.unshift(ending) };

async function record(node, name, stage = async () => async () => {}) {
  const undo = await stage(node);
  const { stderr } = await node.nodenet(['snapshot', '/run/example'], { credentials: true });
  writeFileSync(`examples/${name}.json.gz`, readFileSync(`${node.root}/run/example`));
  console.log(`${name}: ${stderr}`);
  await undo();
}

/** kube-dns's dnsmasq after upstreamNameservers was set, on a node whose kubelet port is closed. */
async function dnsUpstream(node) {
  const flags = ['-k', '--no-resolv', '--port=5353', '--user=root', '--server=127.0.0.1#10053', '--server=192.0.2.53'];
  await node.sh(`unshare --net dnsmasq ${flags.join(' ')} >/dev/null 2>&1 & echo $! >/run/example.pid`);
  await eventually('dnsmasq', () => node.sh('pgrep dnsmasq'));
  const reopen = await closeKubeletPort(node);
  return () => reopen().then(() => node.sh('kill "$(cat /run/example.pid)"'));
}

/** The sandbox image names a group that it lacks, and a pod's program is built for another CPU. */
async function imageGroup(cluster, node) {
  const archive = `${scratch(t)}/images.tar`;
  const images = [
    { name: 'example.test/pause:1', User: 'nobody:nobody' },
    { name: 'example.test/kube-dns:1.13.0', layers: [base, { '/kube-dns': program(elf(otherCpu)) }] },
  ];
  writeFileSync(archive, await ociArchive(images));
  await node.importImage(archive);
  await cluster.createPod('kube-dns', node, { image: images[1].name, command: ['/kube-dns'] });
  await cluster.wait(
    '--for=jsonpath={.status.containerStatuses[0].state.waiting.reason}=CrashLoopBackOff',
    'pod/kube-dns',
  );
  await node.containerd.start({ sandbox_image: images[0].name });
  return async () => {};
}

try {
  mkdirSync('examples', { recursive: true });
  const cluster = await startCluster(t);
  const { node1, node2 } = cluster;
  await Promise.all([cluster.runPod('web', node1), cluster.runPod('db', node2)]);
  await record(node1, 'healthy');
  await record(node1, 'firewall-reject', rejectForwarding);
  await record(node1, 'dns-upstream', dnsUpstream);
  await record(node1, 'route-localnet', redirectToLoopback);
  await record(node1, 'leftover-calico', leaveCalicoConfig);
  await record(node1, 'image-group', (node) => imageGroup(cluster, node));
} finally {
  for (const ending of endings) await ending();
}
