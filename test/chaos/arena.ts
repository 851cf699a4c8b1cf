// A cluster on which faults are tried one after another: break it, ask the traffic, ask nodenet, and mend it.
import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { execa } from 'execa';
import { startCluster } from '../lab/cluster.ts';
import { apiServiceIp, dnsServiceIp } from '../lab/cluster/addresses.ts';
import { connect, eventually } from '../lab/namespace.ts';
import { readState, restoreFiles, restoreFirewall, restoreNetwork } from './state.ts';
import { startTraffic } from './traffic.ts';

/** nodenet is lenient with a pod for 30 s. */
const SETTLE_MS = 31_000;

/** The shipped probe pod. It only sleeps, so any image will do. */
export async function runProbePods(cluster) {
  await cluster.kubectl(['apply', '--server-side', '--filename=manifests/base/namespace.yaml']);
  const input = readFileSync('manifests/probe-pod.yaml', 'utf8').replace(/image: .*/, 'image: lab.test/busybox:1');
  await cluster.kubectl(['apply', '--filename=-'], { input });
  await cluster.kubectl(['--namespace=nodenet', 'rollout', 'status', 'daemonset/nodenet-probe', '--timeout=240s']);
}

/** nodenet is lenient with a peer that has just become Ready, and this spares the wait. */
async function backdate(cluster, { name }) {
  const conditions = [{ type: 'Ready', lastTransitionTime: new Date(Date.now() - 3600_000).toISOString() }];
  await cluster.kubectl([
    'patch',
    'node',
    name,
    '--subresource=status',
    '--patch',
    JSON.stringify({ status: { conditions } }),
  ]);
}

export async function startArena(t, backend) {
  const cluster = await startCluster(t, { backend, outside: true });
  const { nodes, controlPlane } = cluster;
  await runProbePods(cluster);
  const traffic = await startTraffic(t, cluster);
  const settled = sleep(SETTLE_MS);
  const works = (seconds) =>
    eventually(
      'all traffic to work',
      async () => {
        const failures = await traffic.failures();
        if (failures.length > 0) throw new Error(failures.join('\n'));
        return true;
      },
      seconds,
    );
  await works(120);
  await Promise.all([settled, ...nodes.map((node) => backdate(cluster, node))]);

  // No fault aims at nodenet's own pod, because no ordinary traffic could say whether that is broken.
  const ordinary = traffic.pods.filter(({ name }) => !name.startsWith('nodenet-'));
  const own = traffic.pods.filter((pod) => !ordinary.includes(pod)).flatMap(({ ip, veth }) => [ip, veth]);
  const hosts = [controlPlane, cluster.outside, ...nodes, ...ordinary, ...traffic.services];
  const addresses = [apiServiceIp, dnsServiceIp, ...hosts.map(({ ip }) => ip)];
  async function targetOf(node) {
    const whole = await readState(node);
    const state = {
      ...whole,
      links: whole.links.filter(({ name }) => !own.includes(name)),
      neighbours: whole.neighbours.filter((line) => !own.includes(line.split(' ')[0])),
    };
    return { node, addresses, whole, state, pods: ordinary.filter((pod) => pod.node === node) };
  }
  const targets = await Promise.all(nodes.map(targetOf));

  /** Time would empty these caches too, and a fault that they hide is still a fault. */
  function forgetLearned(more = '') {
    const spaces = [
      ...[controlPlane, cluster.outside, ...nodes].map(({ pid }) => `/proc/${pid}/ns/net`),
      ...traffic.pods.map(({ netns }) => netns),
    ];
    const each = spaces.map(
      (netns) => `printf 'neighbour flush all\\nroute flush cache\\n' | nsenter --net=${netns} ip -force -batch -`,
    );
    return execa('sh', ['-c', [...each, more].join('\n')], { reject: false });
  }
  const forgetConnections = nodes
    .flatMap(({ pid }) =>
      ['-p udp', '-p tcp --state SYN_SENT', '-p tcp --state SYN_RECV'].map(
        (which) => `nsenter --net=/proc/${pid}/ns/net conntrack -D ${which}`,
      ),
    )
    .join('\n');

  async function mend({ kind, target: { node, whole: state } }, newPodFailed) {
    await traffic.hangUp();
    if (kind === 'between') await cluster.between();
    if (kind === 'CNI file') restoreFiles(node, state);
    if (kind === 'rule' || kind === 'table') await restoreFirewall(node, state);
    await restoreNetwork(node, state, traffic.pods, async () => {
      await connect(controlPlane, node.name, node, 'eth0');
      await controlPlane.sh(`ip link set ${node.name} master switch`);
    });
    await Promise.all([traffic.newPod.remove(), forgetLearned(forgetConnections)]);
    await works(10).catch(async () => {
      await Promise.all(nodes.map(({ kubeProxy }) => kubeProxy.start()));
      await works(60);
    });
    if (!newPodFailed && kind !== 'CNI file') return;
    await eventually('a new pod to work', async () => (await traffic.newPod.start(node))?.length === 0, 90);
    await traffic.newPod.remove();
  }

  const reports = () => Promise.all(nodes.map((node) => node.check([], { credentials: true })));

  /**
   * Resolves to the traffic's `failures` and each node's report, or to why the fault was `dropped`. `wanted(broken)` says
   * whether such a fault is still needed. It rejects if the cluster cannot be mended.
   */
  async function attempt(fault, wanted = () => true) {
    const { node } = fault.target;
    let newPod = [];
    try {
      if (fault.between) await cluster.between(fault.between);
      else if ((await node.start(['bash', '-ec', fault.run])).exitCode !== 0) return { dropped: 'refused' };
      await forgetLearned();
      const calls = await traffic.failures();
      if (calls.length === 0 && (wanted(false) || fault.kind === 'CNI file')) newPod = await traffic.newPod.start(node);
      if (!newPod) return { dropped: 'undecided' };
      const failures = [...calls, ...newPod];
      if (!wanted(failures.length > 0)) return { dropped: 'not needed' };
      const seen = await reports();
      // kube-proxy mends some faults, and some only show later. nodenet may then have seen either state.
      const steady = (await traffic.failures()).length > 0 === calls.length > 0;
      return steady ? { failures, reports: seen } : { dropped: 'unsteady' };
    } finally {
      await mend(fault, newPod?.length !== 0);
    }
  }
  return { cluster, targets, reports, attempt };
}
