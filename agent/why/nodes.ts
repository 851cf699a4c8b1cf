// The nodes that `why` can read: this machine, snapshots, and others through their agents.
import { setMaxListeners } from 'node:events';
import { BadInput, messageOf } from '../../probes/errors.ts';
import { Facts } from '../../probes/facts.ts';
import type { ApiClient } from '../../probes/host/api/client.ts';
import { within } from '../../probes/host/io/clock.ts';
import { obtain } from '../../probes/memoized.ts';
import { nodeName } from '../../probes/node/cluster.ts';
import { kubeletPresence } from '../../probes/node/installation.ts';
import type { PathNode } from '../../probes/path/connection.ts';
import { listAgents } from '../cluster/inventory.ts';
import type { Kubectl } from '../cluster/kubectl.ts';
import { type Context, openContext, openSnapshot } from '../context.ts';
import { flagOf } from '../flags.ts';
import type { Options } from '../options.ts';
import { HOST_COMMAND, remoteHost } from './remote.ts';

const DEADLINE_SECONDS = 60;
/** An agent's pod asks for little CPU, so on a busy node a new process in it starts slowly. */
const START_SECONDS = 15;

/** Aborts when the command has taken too long, so that whatever is still being read is given up as unseen. */
export function deadline(): AbortSignal {
  const limit = new AbortController();
  setMaxListeners(0, limit.signal);
  setTimeout(() => limit.abort(new Error(`no answer in ${DEADLINE_SECONDS} s`)), DEADLINE_SECONDS * 1000).unref();
  return limit.signal;
}

async function nodeOf({ machine, settings }: Context, signal: AbortSignal): Promise<PathNode> {
  const host = machine.open(signal);
  const facts = new Facts(host, settings);
  return { name: await facts.get(nodeName), host, facts };
}

export async function recordedNodes(files: string[], signal: AbortSignal): Promise<PathNode[]> {
  const nodes = await Promise.all(files.map(async (file) => nodeOf(await openSnapshot(file), signal)));
  for (const [index, { name }] of nodes.entries()) {
    const first = nodes.findIndex((node) => node.name === name);
    if (first < index) throw new BadInput(`${files[first]} and ${files[index]} are both snapshots of ${name}`);
  }
  return nodes;
}

/** This machine, if it is a node. Only root can read one, so anyone else is served by its agent. */
export async function thisNode(
  options: Options,
  signal: AbortSignal,
): Promise<{ node: PathNode; api: ApiClient | undefined } | undefined> {
  if (process.getuid?.() !== 0) return undefined;
  const context = await openContext(options);
  const host = context.machine.open(signal);
  const facts = new Facts(host, context.settings);
  if (!(await facts.ifKnown(kubeletPresence))) return undefined;
  return { node: { name: await facts.get(nodeName), host, facts }, api: context.api };
}

/** Reaches each node once. */
export class Nodes {
  readonly #reached = new Map<string, Promise<PathNode | Error>>();
  readonly #open: (name: string) => Promise<PathNode>;

  constructor(atHand: PathNode[], open: (name: string) => Promise<PathNode>) {
    for (const node of atHand) this.#reached.set(node.name, Promise.resolve(node));
    this.#open = open;
  }

  /** Never rejects: the error says why the node cannot be read. */
  reach(name: string): Promise<PathNode | Error> {
    return obtain(this.#reached, name, () => this.#open(name).catch((error: unknown) => new Error(messageOf(error))));
  }
}

/**
 * Opens a node by `kubectl exec` into its agent, so that Kubernetes decides who may ask. Only a caller that can
 * do without the API server is `impatient` with it.
 */
export function throughAgents(
  kubectl: Kubectl,
  { agentNamespace, timeout, given }: Options,
  signal: AbortSignal,
): (name: string, impatient: boolean) => Promise<PathNode> {
  const seconds = given.includes('timeout') ? timeout : START_SECONDS;
  const agents = listAgents(kubectl, agentNamespace, flagOf('agentNamespace'));
  agents.catch(() => undefined);
  return async (name, impatient) => {
    const pod = (await (impatient ? within(timeout, 'listing the agents', agents) : agents)).get(name);
    if (!pod) throw new Error('no nodenet pod is on it');
    if (pod.phase !== 'Running') throw new Error(`its nodenet pod is ${pod.phase}`);
    const { stdin, stdout, ended } = kubectl.exec(pod.namespace, pod.name, 'nodenet', ['nodenet', HOST_COMMAND]);
    const lastWords = ended.then((error) =>
      error.message.includes('unknown command') ? new Error('its agent is older than this command') : error,
    );
    const connecting = remoteHost(stdout, stdin, lastWords, signal);
    const { host, settings } = await within(seconds, 'kubectl exec into its agent', connecting);
    return { name, host, facts: new Facts(host, settings) };
  };
}
