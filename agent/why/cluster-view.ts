// Chooses the sources of names and nodes, by where the command runs.
import { BadInput, messageOf } from '../../probes/errors.ts';
import { within } from '../../probes/host/io/clock.ts';
import { Kubectl } from '../cluster/kubectl.ts';
import type { Options } from '../options.ts';
import { byAgentAccount, byKubectl, Directory, type Lister } from './directory.ts';
import { deadline, Nodes, recordedNodes, thisNode, throughAgents } from './nodes.ts';

export interface ClusterView {
  directory: Directory;
  nodes: Nodes;
  /** The nodes that are read without an agent. */
  atHand: string[];
  /** They are snapshots. */
  recorded: boolean;
  /** For names that give none. */
  namespace: string;
  /** Writes the commands of remedies. */
  kubectl: Kubectl;
}

const refusing = (why: string) => (): Promise<never> => Promise.reject(new BadInput(why));

async function namespaceOfContext(kubectl: Kubectl): Promise<string> {
  const args = ['config', 'view', '--minify', '--output=jsonpath={.contexts[0].context.namespace}'];
  return (await kubectl.run(args).catch(() => '')) || 'default';
}

/** Asks by each way in turn. One that hangs, as it does when the API server is down, is not tried again. */
function firstThatAnswers(listers: Lister[], seconds: number): Lister {
  const hung = new Map<Lister, unknown>();
  return async (resource, query, item) => {
    const failures: unknown[] = [];
    for (const list of listers) {
      const call = { settled: false };
      try {
        if (hung.has(list)) throw hung.get(list);
        const listing = list(resource, query, item).finally(() => (call.settled = true));
        return await within(seconds, 'asking the API server', listing);
      } catch (error) {
        if (!call.settled) hung.set(list, error);
        failures.push(error);
      }
    }
    throw new BadInput(failures.map(messageOf).join('; '));
  };
}

export async function openCluster(options: Options): Promise<ClusterView> {
  const kubectl = new Kubectl(options);
  const signal = deadline();
  if (options.snapshots.length > 0) {
    const recorded = await recordedNodes(options.snapshots, signal);
    return {
      directory: new Directory(refusing('only snapshots are read'), recorded),
      nodes: new Nodes(recorded, refusing('no snapshot of it was given')),
      atHand: recorded.map(({ name }) => name),
      recorded: true,
      namespace: options.namespace ?? 'default',
      kubectl,
    };
  }

  const open = throughAgents(kubectl, options, signal);
  const [local, namespace] = await Promise.all([
    thisNode(options, signal),
    options.namespace ?? namespaceOfContext(kubectl),
  ]);
  const here = local ? [local.node] : [];
  // On a workstation kubectl may wait for a login, and there is nothing to fall back on.
  const list = local?.api
    ? firstThatAnswers([byKubectl(kubectl), byAgentAccount(local.api, signal)], options.timeout)
    : byKubectl(kubectl);
  return {
    directory: new Directory(list, here),
    nodes: new Nodes(here, (name) => open(name, local !== undefined)),
    atHand: here.map(({ name }) => name),
    recorded: false,
    namespace,
    kubectl,
  };
}
