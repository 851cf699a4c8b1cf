// An app on the lab's cluster, with the shipped agents, and the means to ask `why` and to check its answer.
import { whyText } from '../../agent/why/text.ts';
import { agentsOn } from '../lab/cluster/agents.ts';
import { buildAgentImage } from '../lab/cluster/agent-image.ts';
import { startCluster } from '../lab/cluster.ts';
import { eventually, nodenetCommand } from '../lab/namespace.ts';

export const serving = (address = '8080') => ({
  command: ['httpd', '-f', '-p', address, '-h', '/etc'],
  ports: [{ name: 'http', containerPort: 8080 }],
});

export const service = (name, app, spec = {}, port = {}) => ({
  apiVersion: 'v1',
  kind: 'Service',
  metadata: { name },
  spec: { selector: app && { app }, ports: [{ name: 'web', port: 80, targetPort: 8080, ...port }], ...spec },
});

/** A pod's place on its node, so that a test reaches into it even when its network is broken. */
async function located(cluster, name, node) {
  const ip = (await cluster.get('pod', name)).status.podIP;
  const netns = await node.sh(
    `for ns in /run/netns/*; do [[ $(nsenter --net=$ns ip -o address) != *' ${ip}/'* ]] || echo $ns; done`,
  );
  const sh = (script) => node.sh(`nsenter --net=${netns} bash -euo pipefail`, { input: script });
  const [, index] = /eth0@if(\d+)/.exec(await sh('ip -o link show eth0'));
  const veth = JSON.parse(await node.sh('ip -j link')).find(({ ifindex }) => `${ifindex}` === index).ifname;
  return { name, ip, sh, veth };
}

export async function startLab(t) {
  const archive = await buildAgentImage();
  const cluster = await startCluster(t, { backend: 'vxlan', outside: true });
  const { controlPlane, node1, node2 } = cluster;
  await cluster.importImage(archive);
  const agents = agentsOn(cluster);
  await cluster.kubectl(['apply', '--kustomize', 'manifests']);

  const placed = { client: node1, near: node1, web: node2, shy: node2, sick: node2 };
  await Promise.all([
    cluster.createPod('client', node1),
    cluster.createPod('near', node1, serving()),
    cluster.createPod('web', node2, serving()),
    cluster.createPod('shy', node2, serving('127.0.0.1:8080')),
    cluster.createPod('sick', node2, { ...serving(), readinessProbe: { httpGet: { path: '/ready', port: 8080 } } }),
    cluster.createPod('unplaced', {}, {}, { nodeSelector: { disk: 'none' } }),
    cluster.apply(
      service('web', 'web', { type: 'NodePort' }, { nodePort: 30080 }),
      service('near', 'near'),
      service('many', 'near', { ports: [81, 82].map((port) => ({ name: `p${port}`, port })) }),
      service('shy', 'shy'),
      service('sick', 'sick'),
      service('both', undefined, { selector: { pair: 'yes' } }),
      service('wrong-port', 'web', {}, { targetPort: 8081 }),
      service('wrong-name', 'web', {}, { targetPort: 'htp' }),
      service('slip', 'nearr'),
      service('inside', 'web', { internalTrafficPolicy: 'Local' }),
      service('outside', 'web', { type: 'NodePort', externalTrafficPolicy: 'Local' }, { nodePort: 30081 }),
      service('headless', 'web', { clusterIP: 'None' }),
      service('alias', undefined, { type: 'ExternalName', externalName: 'web.default.svc.cluster.local' }),
      service('foreign', undefined, { type: 'ExternalName', externalName: 'db.example.com' }),
    ),
  ]);
  await cluster.kubectl(['label', 'pod/near', 'pod/web', 'pair=yes']);
  await cluster.wait('--for=condition=Ready', 'pod/client', 'pod/near', 'pod/web', 'pod/shy');
  await cluster.wait('--for=jsonpath={.status.phase}=Running', 'pod/sick');
  await agents.rolledOut();
  const pods = await Promise.all(Object.entries(placed).map(([name, node]) => located(cluster, name, node)));
  const { items } = await cluster.get('services');

  /** On a workstation. A busy machine may be slow to start an agent's process, which is no fault of the command. */
  const run = (args, options = {}) =>
    controlPlane.start([...nodenetCommand, 'why', ...args], {
      stdin: 'ignore',
      env: { NODENET_TIMEOUT: '50s' },
      ...options,
    });

  return {
    ...cluster,
    ...Object.fromEntries(pods.map((pod) => [pod.name, pod])),
    agents,
    async newPod(name, node, container) {
      await cluster.runPod(name, node, container);
      return located(cluster, name, node);
    },
    ipOf: Object.fromEntries(items.map(({ metadata, spec }) => [metadata.name, spec.clusterIP])),
    run,
    why: async (...args) => reportOf(await run([...args, '-o', 'json'])),
    /** Runs a remedy's lines where the report says that they belong. */
    async obey({ node, runBy }, lines) {
      const place = runBy === 'kubectl' ? controlPlane : cluster.nodes.find(({ name }) => name === node);
      await place.sh(lines.join('\n'));
    },
  };
}

export function reportOf({ stdout, stderr, exitCode, command }) {
  if (!stdout) throw new Error(stderr);
  const report = JSON.parse(stdout);
  if (process.env.NODENET_TRANSCRIPT)
    console.error(`$ ${command.replace(/.* why /s, 'nodenet why ')}\n${whyText(report).join('\n')}\n`);
  return { ...report, exitCode };
}

/** Whether a real request gets an answer, whatever its status. */
export const answers = (from, address) =>
  from.sh(`curl -s -m 1 --noproxy '*' -o /dev/null http://${address}/`).then(
    () => true,
    () => false,
  );
export const works = (from, address) =>
  eventually(`${address} to answer ${from.name}`, () => answers(from, address), 30);
export const fails = (from, address) =>
  eventually(`${address} to fail for ${from.name}`, async () => !(await answers(from, address)), 30);
