// The oracle: real traffic on the cluster says whether it is broken. It knows nothing of nodenet.
import { existsSync, readFileSync } from 'node:fs';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { execa } from 'execa';
import { apiServiceIp, controlPlaneIp, dnsServiceIp } from '../lab/cluster/addresses.ts';

const CALLER = fileURLToPath(new URL('caller.js', import.meta.url));
const NAME = 'kubernetes.default.svc.cluster.local';
const PORT = 8080;
const LARGE = 64 * 1024;
const WAITS_MS = [500, 1800];
const NEW_POD_SECONDS = 30;

/** `netns` is the namespace's file, as the machine sees it. */
function caller(t, name, netns) {
  const child = execa('nsenter', [`--net=${netns}`, process.execPath, CALLER], { reject: false, buffer: false });
  const lines = createInterface({ input: child.stdout })[Symbol.asyncIterator]();
  t.teardown(async () => {
    child.stdin.end();
    await child;
  });
  async function ask(request) {
    child.stdin.write(`${JSON.stringify(request)}\n`);
    return JSON.parse((await lines.next()).value);
  }
  return { name, ask };
}

/** The pods of a node as the CNI's results tell: name, address, both ends of the veth, and the namespace. */
export async function podsOn(node) {
  const results = JSON.parse(
    `[${(await node.sh('for f in /var/lib/cni/results/lab-*; do cat $f; echo; done')).split('\n').join()}]`,
  );
  const pods = results.map(({ cniArgs, result }) => {
    const [, veth, inner] = result.interfaces;
    const { address, gateway } = result.ips[0];
    const name = Object.fromEntries(cniArgs).K8S_POD_NAME;
    const sandbox = inner.sandbox.replace(/^\/var/, '');
    const netns = `/proc/${node.pid}/root${sandbox}`;
    return {
      name,
      node,
      ip: address.split('/')[0],
      cidr: address,
      gateway,
      veth: veth.name,
      mac: inner.mac,
      sandbox,
      netns,
    };
  });
  return pods.sort((a, b) => a.name.localeCompare(b.name));
}

async function runApps(cluster) {
  const services = cluster.nodes.map((node, index) => ({
    apiVersion: 'v1',
    kind: 'Service',
    metadata: { name: `web-${node.name}` },
    spec: {
      type: 'NodePort',
      clusterIP: `10.96.1.${index + 1}`,
      selector: { app: `web-${node.name}` },
      ports: [{ port: 80, targetPort: PORT, nodePort: 30081 + index }],
    },
  }));
  await cluster.apply(...services);
  // One after the other, so that each has the same address in every run.
  for (const app of ['web', 'client'])
    await Promise.all(cluster.nodes.map((node) => cluster.runPod(`${app}-${node.name}`, node)));
  return services.map(({ metadata, spec }) => ({
    name: metadata.name,
    ip: spec.clusterIP,
    nodePort: spec.ports[0].nodePort,
  }));
}

/** Who calls what. The control plane and the nodes call too, because the cluster needs that as much as pods' traffic. */
function plan(t, { nodes, outside, controlPlane }, pods, services) {
  const apps = pods.filter(({ name }) => /^(web|client)-/.test(name));
  const echo = (what, address, port = PORT, bytes = 1) => ({ what, address, port, bytes });
  const inSpace = ({ name, pid }) => caller(t, name, `/proc/${pid}/ns/net`);
  const ofPod = (self) => [
    { what: 'API', address: apiServiceIp, port: 443 },
    // Each lookup picks an endpoint at random.
    { what: 'DNS', address: dnsServiceIp, name: NAME, times: 8 },
    ...pods
      .filter(({ name }) => name.startsWith('coredns'))
      .map(({ ip }) => ({ what: `DNS at ${ip}`, address: ip, name: NAME })),
    ...apps.filter((it) => it !== self).map(({ name, ip }) => echo(name, ip)),
    ...apps.filter((it) => it !== self).map(({ name, ip }) => echo(`large transfer with ${name}`, ip, PORT, LARGE)),
    ...services.map(({ name, ip }) => echo(`Service ${name}`, ip, 80)),
    echo('egress', outside.ip),
    echo('large egress', outside.ip, PORT, LARGE),
  ];
  const ofNode = (self) => [
    { what: 'API server', address: controlPlaneIp, port: 6443 },
    { what: 'API', address: apiServiceIp, port: 443 },
    echo('loopback', '127.0.0.1'),
    echo('egress', outside.ip),
    ...apps.map(({ name, ip }) => echo(name, ip)),
    ...nodes
      .filter((it) => it !== self)
      .map(({ name, ip }) => ({ what: `kubelet of ${name}`, address: ip, port: 10250 })),
  ];
  const nodePorts = nodes.flatMap((node) =>
    services.map(({ name, nodePort }) => echo(`NodePort of ${name} on ${node.name}`, node.ip, nodePort)),
  );
  return [
    ...apps.map((pod) => ({ ...caller(t, pod.name, pod.netns), calls: ofPod(pod) })),
    ...nodes.map((node) => ({ ...inSpace(node), calls: ofNode(node) })),
    { ...inSpace(outside), calls: nodePorts },
    {
      ...inSpace(controlPlane),
      calls: nodes.map(({ name, ip }) => ({ what: `kubelet of ${name}`, address: ip, port: 10250 })),
    },
  ];
}

/** A pod that starts on the node, looks up a name and calls the outside. It leaves its verdict in a file of the node. */
function newPods(cluster) {
  let count = 0;
  const made = [];
  async function start(node) {
    const name = `new-${++count}`;
    const calls = `nslookup -type=a ${NAME}. && wget -qO- http://${cluster.outside.ip}/`;
    const attempt = `timeout 2 sh -c '${calls}'`;
    const script = `if ${attempt} || ${attempt}; then echo ok; else echo no network; fi | tail -1 >/tmp/it; cp /tmp/it /out/${name}; exec sleep inf`;
    const container = { command: ['sh', '-c', script], volumeMounts: [{ name: 'out', mountPath: '/out' }] };
    const volumes = [{ name: 'out', hostPath: { path: '/tmp' } }];
    made.push(name);
    await cluster.createPod(name, node, container, { volumes, automountServiceAccountToken: false });
    const file = `${node.root}/tmp/${name}`;
    for (let turn = 1; turn <= NEW_POD_SECONDS * 10; turn++) {
      await sleep(100);
      const verdict = existsSync(file) && readFileSync(file, 'utf8').trim();
      if (verdict) return verdict === 'ok' ? [] : [`a new pod: ${verdict}`];
      if (turn % 15 > 0) continue;
      const { items } = await cluster.get('events', `--field-selector=involvedObject.name=${name},type=Warning`);
      if (items.length > 0) return [`a new pod: ${items[0].message.slice(-150)}`];
    }
    return undefined;
  }
  async function remove() {
    if (made.length > 0) await cluster.kubectl(['delete', 'pod', '--force', '--wait=false', ...made.splice(0)]);
  }
  return { start, remove };
}

/** Starts two ordinary pods and a NodePort Service on each node, and a caller in each namespace that takes part. */
export async function startTraffic(t, cluster) {
  const services = await runApps(cluster);
  const pods = (await Promise.all(cluster.nodes.map(podsOn))).flat();
  const callers = plan(t, cluster, pods, services);
  return {
    pods,
    services,
    /** Resolves to the calls that failed twice running, in words. */
    async failures() {
      const failed = callers.map(async ({ name, ask, calls }) => {
        let left = calls;
        for (const wait of WAITS_MS) {
          const errors = left.length > 0 ? await ask({ calls: left, wait }) : [];
          left = left.map((call, index) => ({ ...call, error: errors[index] })).filter(({ error }) => error);
        }
        return left.map(({ what, error }) => `${name} → ${what}: ${error}`);
      });
      return (await Promise.all(failed)).flat();
    },
    hangUp: () => Promise.all(callers.map(({ ask }) => ask({ calls: [], hangUp: true }))),
    /** `start(node)` resolves to its failures, or to `undefined` if the kubelet has told nothing in time. */
    newPod: newPods(cluster),
  };
}
