// Records examples/ on the lab's cluster: `npm run examples`, as root. `-- node` or `-- shop` records only that set.
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { runProbePods } from '../chaos/arena.ts';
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

/** Two nodes at one moment, for `why`. From the pod web, only the Service api works. */
async function shop() {
  const cluster = await startCluster(t);
  const { node1, node2 } = cluster;
  const listening = (address) => ({ command: ['httpd', '-f', '-p', address] });
  const service = (name, port, targetPort = port) => ({
    apiVersion: 'v1',
    kind: 'Service',
    metadata: { name },
    spec: { selector: { app: name }, ports: [{ port, targetPort }] },
  });
  await cluster.apply(
    service('api', 80, 8080),
    service('db', 5432),
    service('cache', 6379),
    service('search', 80, 9300),
  );
  const [web] = await Promise.all([
    cluster.runPod('web', node1),
    cluster.runPod('api', node2, listening('8080')),
    cluster.runPod('db', node2, listening('5432')),
    cluster.runPod('cache', node2, listening('127.0.0.1:6379')),
    cluster.runPod('search', node2, listening('9200')),
  ]);
  const opens = async (to) => (await web.sh(`nc -w 2 ${to} </dev/null`)).exitCode === 0;
  await eventually('the Services', async () => (await opens('api 80')) && opens('db 5432'));
  await node2.sh('iptables -I FORWARD -p tcp --dport 5432 -j DROP');
  for (const to of ['db 5432', 'cache 6379', 'search 80']) if (await opens(to)) throw new Error(`${to} works`);
  await record(node1, 'shop-node1');
  await record(node2, 'shop-node2');
}

/** One node, healthy and then with one fault at a time. */
async function node() {
  const cluster = await startCluster(t);
  const { node1, node2 } = cluster;
  await Promise.all([cluster.runPod('web', node1), cluster.runPod('db', node2), runProbePods(cluster)]);
  // nodenet is lenient with new pods and nodes for 30 s.
  await sleep(31_000);
  await record(node1, 'healthy');
  await record(node1, 'firewall-reject', rejectForwarding);
  await record(node1, 'dns-upstream', dnsUpstream);
  await record(node1, 'route-localnet', redirectToLoopback);
  await record(node1, 'leftover-calico', leaveCalicoConfig);
  await record(node1, 'image-group', (node) => imageGroup(cluster, node));
}

mkdirSync('examples', { recursive: true });
for (const [name, recordSet] of Object.entries({ node, shop })) {
  try {
    if ((process.argv[2] ?? name) === name) await recordSet();
  } finally {
    for (const ending of endings.splice(0)) await ending();
  }
}
