import pLimit from 'p-limit';
import { BadInput, messageOf } from '../../probes/errors.ts';
import { driftOf, driftText } from '../cluster/drift.ts';
import { type AgentPod, listAgents, type ListedNode, listNodes } from '../cluster/inventory.ts';
import { Kubectl, type ProxyGet } from '../cluster/kubectl.ts';
import { nodeText, overviewText, sharedCauses } from '../cluster/overview.ts';
import { askAgent, type Asked, askFor, type NodeView, type Question, viewOf, worstFirst } from '../cluster/survey.ts';
import { timelineOf, timelineText } from '../cluster/timeline.ts';
import { CONDITION_TYPE } from '../condition.ts';
import { flagOf } from '../flags.ts';
import { historySchema, settingsSchema } from '../history/entries.ts';
import { didYouMean } from '../nearest.ts';
import type { Options } from '../options.ts';
import { exitCodeOf } from '../report.ts';
import { readToken } from '../serve/credentials.ts';
import { plural, print, toJson } from '../terminal.ts';

const AGENTS_AT_ONCE = 32;
const PATCHES_AT_ONCE = 4;

function progress(text: string): void {
  if (process.stderr.isTTY) process.stderr.write(`\r\x1b[K${text}`);
}

type Visit<T> = (node: ListedNode, pod: AgentPod | undefined, get: ProxyGet, token: string | undefined) => Promise<T>;

/** `failed` stands in for every visit when the agents cannot be listed or reached at all. */
async function visitAgents<T>(
  kubectl: Kubectl,
  nodes: ListedNode[],
  options: Options,
  visit: Visit<T>,
  failed: (node: ListedNode, reason: string) => T,
): Promise<T[]> {
  const token = options.tokenFile === undefined ? undefined : await readToken(options.tokenFile);
  try {
    const agents = await listAgents(kubectl, options.namespace);
    let done = 0;
    return await kubectl.withProxy((get) =>
      pLimit(AGENTS_AT_ONCE).map(nodes, async (node) => {
        const result = await visit(node, agents.get(node.name), get, token);
        progress(`Asked ${++done} of ${plural(nodes.length, 'agent')}`);
        return result;
      }),
    );
  } catch (error) {
    return nodes.map((node) => failed(node, messageOf(error)));
  } finally {
    progress('');
  }
}

function survey(kubectl: Kubectl, nodes: ListedNode[], options: Options): Promise<NodeView[]> {
  return visitAgents(
    kubectl,
    nodes,
    options,
    async (node, pod, get, token) => viewOf(node, pod, await askAgent(pod, get, options.timeout, token), Date.now()),
    // Someone who may read Nodes but not pods still gets the conditions.
    (node, reason) => viewOf(node, undefined, { agent: 'unreachable', reason }, Date.now()),
  );
}

function askAll<T>(
  kubectl: Kubectl,
  nodes: ListedNode[],
  options: Options,
  question: Question<T>,
): Promise<(ListedNode & Asked<T>)[]> {
  return visitAgents<ListedNode & Asked<T>>(
    kubectl,
    nodes,
    options,
    async (node, pod, get, token) => ({ ...node, ...(await askFor(question, pod, get, options.timeout, token)) }),
    (node, reason) => ({ ...node, reason }),
  );
}

/** Exits with 2 if a node's history is missing. */
async function showHistory(kubectl: Kubectl, nodes: ListedNode[], options: Options, seconds: number): Promise<number> {
  const asked = await askAll(kubectl, nodes, options, { route: `history?since=${seconds}s`, schema: historySchema });
  const timeline = timelineOf(asked, seconds, Date.now());
  print(options.output === 'json' ? toJson({ schemaVersion: 1, ...timeline }) : timelineText(timeline));
  return asked.every(({ answer }) => answer) ? 0 : 2;
}

/** Exits as `diff` does. With a node's name, it compares that node's pool and shows only that node's drift. */
async function showDrift(kubectl: Kubectl, all: ListedNode[], options: Options, only?: ListedNode): Promise<number> {
  const peers = all.filter(({ pool }) => !only || pool === only.pool);
  const { drifts, nodes } = driftOf(
    await askAll(kubectl, peers, options, { route: 'settings', schema: settingsSchema }),
  );
  const report = {
    drifts: drifts.filter(({ odd, usual }) => !only || odd.nodes.includes(only.name) || usual.nodes === 1),
    nodes,
  };
  print(options.output === 'json' ? toJson({ schemaVersion: 1, ...report }) : driftText(report));
  return report.drifts.length > 0 ? 1 : nodes.some(({ reason }) => reason !== undefined) ? 2 : 0;
}

async function removeConditions(kubectl: Kubectl, nodes: ListedNode[], { namespace }: Options): Promise<number> {
  const agents = await listAgents(kubectl, namespace);
  const running = nodes.find(({ name }) => agents.has(name));
  if (running)
    throw new BadInput(
      `the agent on ${running.name} would write its condition again: uninstall it, and wait for its pod to go`,
    );
  const patch = JSON.stringify({ status: { conditions: [{ type: CONDITION_TYPE, $patch: 'delete' }] } });
  const marked = nodes.filter(({ condition }) => condition);
  await pLimit(PATCHES_AT_ONCE).map(marked, ({ name }) =>
    kubectl.run(['patch', 'node', name, '--subresource=status', `--patch=${patch}`]),
  );
  print(`Removed ${CONDITION_TYPE} from ${plural(marked.length, 'node')}.`);
  return 0;
}

function accessFlags(options: Options): string[] {
  return (['kubeconfig', 'context', 'namespace', 'tokenFile'] as const).flatMap((name) =>
    options[name] === undefined ? [] : [flagOf(name), options[name]],
  );
}

export async function cluster(nodeName: string | undefined, options: Options): Promise<number> {
  if ([options.since !== undefined, options.drift, options.removeConditions].filter(Boolean).length > 1)
    throw new BadInput('give only one of --since, --drift and --remove-conditions');
  const kubectl = new Kubectl(options);
  const all = await listNodes(kubectl);
  const nodes = all.filter(({ name }) => (nodeName ?? name) === name);
  if (nodeName !== undefined && nodes.length === 0) {
    throw new BadInput(
      `the cluster has no node ${nodeName}${didYouMean(
        nodeName,
        all.map(({ name }) => name),
      )}`,
    );
  }
  if (options.removeConditions) return removeConditions(kubectl, nodes, options);
  if (options.since !== undefined) return showHistory(kubectl, nodes, options, options.since);
  if (options.drift) return showDrift(kubectl, all, options, nodeName === undefined ? undefined : nodes[0]);

  const views = (await survey(kubectl, nodes, options)).sort(worstFirst);
  const status = views[0]?.status ?? 'unknown';
  if (options.output === 'json') print(toJson({ schemaVersion: 1, status, causes: sharedCauses(views), nodes: views }));
  else if (nodeName === undefined) print(overviewText(views, accessFlags(options)));
  else print(views.flatMap((view) => nodeText(view, options.verbose)));
  return exitCodeOf(status);
}
