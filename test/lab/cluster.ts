// A real Kubernetes cluster of two nodes, in namespaces with no name and no link to the machine's network.
// It ends with the test that made it, even if that test is killed. cluster/up.ts starts one by hand.
import { mkdirSync, rmSync } from 'node:fs';
import { dnsServiceIp, nodePlans } from './cluster/addresses.ts';
import { controlPlane as createControlPlane } from './cluster/control-plane.ts';
import { writeLabImages } from './cluster/images.ts';
import { backends, masquerade, outsideHost, plugIn, switchRules } from './cluster/network.ts';
import { createNode } from './cluster/node.ts';
import { workTreeAgent } from './cluster/work-tree.ts';
import { eventually } from './namespace.ts';

export { needsCluster } from './cluster/programs.ts';

const WAIT_SECONDS = 240;

function apiAccess(controlPlane) {
  const kubectl = async (args, options = {}) => (await controlPlane.exec(['kubectl', ...args], options)).stdout;
  const get = async (...args) => JSON.parse(await kubectl(['get', '--output=json', ...args]));
  const apply = (...items) =>
    kubectl(['apply', '--filename=-'], { input: JSON.stringify({ apiVersion: 'v1', kind: 'List', items }) });
  const wait = (...args) => kubectl(['wait', `--timeout=${WAIT_SECONDS}s`, ...args]);

  /** Creates a pod in the default namespace: a sleeping busybox, but for what `container` and `spec` say. */
  const createPod = (name, node, container = {}, spec = {}) =>
    apply({
      apiVersion: 'v1',
      kind: 'Pod',
      metadata: { name, labels: { app: name } },
      spec: {
        nodeName: node.name,
        terminationGracePeriodSeconds: 0,
        containers: [{ name, image: 'lab.test/busybox:1', command: ['sleep', 'inf'], ...container }],
        ...spec,
      },
    });

  /** Creates a pod, and waits until it is ready. */
  async function runPod(name, ...rest) {
    await createPod(name, ...rest);
    await wait('--for=condition=Ready', `pod/${name}`);
    return {
      name,
      ip: (await get('pod', name)).status.podIP,
      /** Runs shell lines in the pod, through the API server and the kubelet. It never rejects: look at `exitCode`. */
      sh: (script) => controlPlane.start(['kubectl', 'exec', name, '--', 'sh', '-ec', script]),
    };
  }
  return { kubectl, get, apply, wait, createPod, runPod };
}

/**
 * Resolves once both nodes are Ready and CoreDNS answers on each. Of `t` it uses only `teardown`.
 * `backend` is `host-gw` or `vxlan`. With `outside`, there is a host beyond the router, and pods' egress is masqueraded.
 */
export async function startCluster(t, { backend: backendName = 'host-gw', outside = false } = {}) {
  const backend = backends[backendName];
  const controlPlane = await createControlPlane(t);
  const api = apiAccess(controlPlane);
  const imageFolder = `${controlPlane.root}/run/images`;
  mkdirSync(imageFolder);
  const images = writeLabImages(imageFolder);

  async function prepareNode(plan) {
    const node = await createNode(t, { ...plan, podMtu: backend.podMtu }, controlPlane.pki);
    await plugIn(controlPlane, node);
    await backend.join(controlPlane, node);
    if (outside || backend.masquerades) await masquerade(node);
    await node.containerd.start();
    await node.importImage(await images);
    return { ...node, ...workTreeAgent(node, { ...api, pki: controlPlane.pki }) };
  }
  const [nodes] = await Promise.all([Promise.all(nodePlans.map(prepareNode)), controlPlane.boot(), images]);
  rmSync(imageFolder, { recursive: true });

  const register = (...plans) =>
    api.apply(
      ...plans.map((plan) => ({
        apiVersion: 'v1',
        kind: 'Node',
        metadata: {
          name: plan.name,
          labels: { 'kubernetes.io/hostname': plan.name },
          annotations: backend.annotations?.(plan),
        },
        spec: { podCIDR: plan.podCidr },
      })),
    );
  await register(...nodes);
  await Promise.all(nodes.map((node) => node.kubelet.start()));
  await api.wait('--for=condition=Ready', 'nodes', '--all');
  await Promise.all(nodes.map((node) => node.kubeProxy.start()));
  await api.kubectl(['apply', '--filename=test/lab/cluster/coredns.yaml']);
  await api.wait('--for=jsonpath={.status.readyReplicas}=2', '--namespace=kube-system', 'deployment/coredns');
  const lookUp = `timeout 3 busybox nslookup -type=a kubernetes.default.svc.cluster.local ${dnsServiceIp}`;
  await Promise.all(nodes.map((node) => eventually(`DNS on ${node.name}`, () => node.sh(lookUp), WAIT_SECONDS)));

  return {
    ...api,
    controlPlane,
    apiServer: controlPlane.apiServer,
    outside: outside ? await outsideHost(t, controlPlane) : undefined,
    between: switchRules(controlPlane),
    /** Creates the Node objects of these nodes, as they were at the start. */
    register,
    nodes,
    node1: nodes[0],
    node2: nodes[1],
    importImage: (...args) => Promise.all(nodes.map((node) => node.importImage(...args))),
  };
}
