import pLimit from 'p-limit';
import { BadInput, messageOf } from '../../probes/errors.ts';
import { listAgents, type ListedNode, listNodes } from '../cluster/inventory.ts';
import { Kubectl } from '../cluster/kubectl.ts';
import { nodeText, overviewText, sharedCauses } from '../cluster/overview.ts';
import { askAgent, type NodeView, viewOf, worstFirst } from '../cluster/survey.ts';
import { CONDITION_TYPE } from '../condition.ts';
import { flagOf } from '../flags.ts';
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

async function survey(kubectl: Kubectl, nodes: ListedNode[], options: Options): Promise<NodeView[]> {
  const token = options.tokenFile === undefined ? undefined : await readToken(options.tokenFile);
  try {
    const agents = await listAgents(kubectl, options.namespace);
    let done = 0;
    return await kubectl.withProxy((get) =>
      pLimit(AGENTS_AT_ONCE).map(nodes, async (node) => {
        const pod = agents.get(node.name);
        const contact = await askAgent(pod, get, options.timeout, token);
        progress(`Asked ${++done} of ${plural(nodes.length, 'agent')}`);
        return viewOf(node, pod, contact, Date.now());
      }),
    );
  } catch (error) {
    // Someone who may read Nodes but not pods still gets the conditions.
    return nodes.map((node) => viewOf(node, undefined, { agent: 'unreachable', reason: messageOf(error) }, Date.now()));
  } finally {
    progress('');
  }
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

  const views = (await survey(kubectl, nodes, options)).sort(worstFirst);
  const status = views[0]?.status ?? 'unknown';
  if (options.output === 'json') print(toJson({ schemaVersion: 1, status, causes: sharedCauses(views), nodes: views }));
  else if (nodeName === undefined) print(overviewText(views, accessFlags(options)));
  else print(views.flatMap((view) => nodeText(view, options.verbose)));
  return exitCodeOf(status);
}
