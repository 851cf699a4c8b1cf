import * as z from 'zod';
import { BadInput } from '../../probes/errors.ts';
import { CONDITION_TYPE, type Verdict } from '../condition.ts';
import type { Kubectl } from './kubectl.ts';

export interface ListedNode {
  name: string;
  /** Nodes of one pool are meant to be alike. */
  pool?: string;
  condition?: Verdict & { lastHeartbeatTime?: string };
}

export interface AgentPod {
  namespace: string;
  name: string;
  node: string | undefined;
  phase: string;
  /** The path of its routes through the API server's pod proxy, up to the last slash. */
  path: string;
}

const nodeList = z.object({
  items: z.array(
    z.object({
      metadata: z.object({ name: z.string(), labels: z.record(z.string(), z.string()).default({}) }),
      status: z.object({
        conditions: z
          .array(
            z.object({
              type: z.string(),
              status: z.string(),
              reason: z.string().default(''),
              message: z.string().default(''),
              lastHeartbeatTime: z.string().optional().catch(undefined),
            }),
          )
          .default([]),
      }),
    }),
  ),
});

const ports = z.array(z.object({ name: z.string().optional(), containerPort: z.number() })).default([]);
const podList = z.object({
  items: z.array(
    z.object({
      metadata: z.object({
        name: z.string(),
        namespace: z.string(),
        deletionTimestamp: z.string().optional(),
        ownerReferences: z.array(z.object({ kind: z.string() })).default([]),
      }),
      spec: z.object({
        nodeName: z.string().optional(),
        hostNetwork: z.boolean().optional(),
        containers: z.array(z.object({ ports })),
      }),
      status: z.object({ phase: z.string().default('Pending') }),
    }),
  ),
});

/** The first of these that a node has names its pool. */
const poolLabels = [
  'cloud.google.com/gke-nodepool',
  'eks.amazonaws.com/nodegroup',
  'alpha.eksctl.io/nodegroup-name',
  'kubernetes.azure.com/agentpool',
  'karpenter.sh/nodepool',
  'kops.k8s.io/instancegroup',
  'doks.digitalocean.com/node-pool',
  'worker.gardener.cloud/pool',
];

export function poolOf(labels: Record<string, string>): string | undefined {
  const roles = Object.keys(labels).flatMap((key) => /^node-role\.kubernetes\.io\/(.+)/.exec(key)?.[1] ?? []);
  return poolLabels.map((key) => labels[key]).find(Boolean) ?? (roles.sort().join('+') || undefined);
}

export async function listNodes(kubectl: Kubectl): Promise<ListedNode[]> {
  const { items } = await kubectl.json(['get', 'nodes'], nodeList);
  return items.map(({ metadata, status }) => ({
    name: metadata.name,
    pool: poolOf(metadata.labels),
    condition: status.conditions.find(({ type }) => type === CONDITION_TYPE),
  }));
}

/**
 * Each node's agent. During a rollout there may be two, and the running one counts.
 * An agent is sent the token and offers commands to run as root, so the label, which any tenant can set, is not enough.
 */
export async function listAgents(
  kubectl: Kubectl,
  wanted: string | undefined,
  flag = '--namespace',
): Promise<Map<string | undefined, AgentPod>> {
  const scope = wanted === undefined ? '--all-namespaces' : `--namespace=${wanted}`;
  const { items } = await kubectl.json(['get', 'pods', scope, '--selector=app.kubernetes.io/name=nodenet'], podList);
  const agents = items.filter(
    ({ metadata, spec }) => spec.hostNetwork && metadata.ownerReferences.some(({ kind }) => kind === 'DaemonSet'),
  );
  const namespaces = [...new Set(agents.map(({ metadata }) => metadata.namespace))];
  if (namespaces.length > 1) throw new BadInput(`there are agents in ${namespaces.join(' and ')}: choose with ${flag}`);

  const pods = agents.flatMap(({ metadata: { name, namespace, deletionTimestamp }, spec, status }): AgentPod[] => {
    const port = spec.containers.flatMap((it) => it.ports).find((it) => it.name === 'http' || it.name === 'https');
    if (!port) return [];
    const path = `/api/v1/namespaces/${namespace}/pods/${port.name ?? ''}:${name}:${port.containerPort}/proxy/`;
    return [{ namespace, name, node: spec.nodeName, phase: deletionTimestamp ? 'Terminating' : status.phase, path }];
  });
  const runningLast = pods.sort((a, b) => Number(a.phase === 'Running') - Number(b.phase === 'Running'));
  return new Map(runningLast.map((pod) => [pod.node, pod]));
}
