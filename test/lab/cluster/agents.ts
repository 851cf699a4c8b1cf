// The shipped DaemonSet on the lab's cluster, and the ways in which its users hear from it.
import { inspect } from 'node:util';
import { eventually } from '../namespace.ts';
import { startCluster } from '../cluster.ts';
import { buildAgentImage } from './agent-image.ts';

export const INTERVAL_SECONDS = 3;
const PATIENCE_SECONDS = 120;

/** A cluster whose nodes hold the image that the Dockerfile builds. */
export async function startClusterWithImage(t) {
  const archive = await buildAgentImage();
  const cluster = await startCluster(t);
  await cluster.importImage(archive);
  return cluster;
}

/** Ways to read the agents in the namespace nodenet. `curl` holds the flags for a token or TLS. */
export function agentsOn(cluster, { curl = [], scheme = 'http' } = {}) {
  const kubectl = (...args) => cluster.kubectl(['--namespace=nodenet', ...args]);
  async function podOf(app, { name }) {
    const selectors = [`--selector=app.kubernetes.io/name=${app}`, `--field-selector=spec.nodeName=${name}`];
    return (await cluster.get('pods', '--namespace=nodenet', ...selectors)).items[0];
  }

  /** From the control plane, or over the node's own loopback. */
  async function fetch(node, path, { loopback = false } = {}) {
    const [from, host] = loopback ? [node, '127.0.0.1'] : [cluster.controlPlane, node.ip];
    return (await from.exec(['curl', '-sSf', '-m', '10', ...curl, `${scheme}://${host}:20260${path}`])).stdout;
  }
  const report = async (node, options) => JSON.parse(await fetch(node, '/findings', options));

  /** The first report that satisfies `accept`. */
  const reportWhere = (node, what, accept, options) =>
    eventually(
      `${what} on ${node.name}`,
      async () => {
        const latest = await report(node, options);
        if (!accept(latest)) throw new Error(`the report says ${JSON.stringify(troubles(latest))}`);
        return latest;
      },
      PATIENCE_SECONDS,
    );

  /** The report of the first cycle that begins after this call. */
  function nextReport(node, options) {
    const now = Date.now();
    return reportWhere(node, 'a new cycle', ({ checkedAt }) => Date.parse(checkedAt) >= now, options);
  }

  const condition = async ({ name }) =>
    (await cluster.get('node', name)).status.conditions.find(({ type }) => type === 'NodenetProblem');

  /** The node's condition, once these fields match. */
  const conditionWith = (node, fields) =>
    eventually(
      `the condition ${inspect(fields)} on ${node.name}`,
      async () => {
        const latest = await condition(node);
        const differs = Object.entries(fields).some(([name, value]) => !latest?.[name].match(value));
        if (differs) throw new Error(`the condition is ${JSON.stringify(latest)}`);
        return latest;
      },
      PATIENCE_SECONDS,
    );

  return {
    kubectl,
    pod: (node) => podOf('nodenet', node),
    probePod: (node) => podOf('nodenet-probe', node),
    fetch,
    report,
    nextReport,
    condition,
    conditionWith,
    healthy: (node, options) => reportWhere(node, 'status ok', ({ status }) => status === 'ok', options),
    /** Waits for the agents, and for the probe pods where there are any. */
    rolledOut: () => kubectl('rollout', 'status', 'daemonsets', '--timeout=240s'),
  };
}

/** Applies a folder of manifests as it is shipped, and then shortens the interval with a rolling update. */
export async function deployAgents(cluster, folder = 'manifests') {
  const agents = agentsOn(cluster);
  await cluster.kubectl(['apply', '--kustomize', folder]);
  await agents.kubectl('set', 'env', 'daemonset/nodenet', `NODENET_INTERVAL=${INTERVAL_SECONDS}s`);
  await agents.rolledOut();
  return agents;
}

/** The findings that count against a node's status. */
export const faults = ({ findings }) => findings.filter(({ severity }) => severity !== 'info');

/** All that keeps a report from being `ok`, in words. */
export const troubles = (report) => [
  ...faults(report).map(({ check, severity, summary }) => `${check} (${severity}): ${summary}`),
  ...report.checks.filter(({ status }) => status === 'error').map(({ id, reason }) => `${id} (error): ${reason}`),
];
