import { createHash } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import * as z from 'zod';
import { stopwatch } from '../io/clock.ts';
import type { Cycle } from '../source.ts';
import { type ApiClient, ApiRefusal } from './client.ts';
import { type ApiNode, apiNode, apiPod } from './objects.ts';

const PEERS = 3;
/** With a cycle's delay on top, a node that joins is probed within ten minutes. */
const KEPT_SECONDS = 480;
const FIRST_WAIT_SECONDS = 15;
/** The kubelet renews its Lease every ten seconds, and a little more. */
const HEARTBEAT_SECONDS = 10.5;
const TABLE = 'application/json;as=Table;g=meta.k8s.io;v=v1';
const NAMESPACE_FILE = '/var/run/secrets/kubernetes.io/serviceaccount/namespace';

export const PROBE_LABEL = 'nodenet-probe';

/** Where there is no ServiceAccount, as on a node's own shell, the manifests' namespace is taken for nodenet's. */
export const DEFAULT_NAMESPACE = 'nodenet';

/** Every method but the first rejects with `Absent` where the agent has no credentials. */
export interface PeerSource {
  /** The Kubernetes namespace that the agent runs in. */
  ownNamespace(): Promise<string | undefined>;
  /** The few nodes that this one probes. Up to eight minutes old. */
  apiPeers(nodeName: string): Promise<ApiNode[]>;
  /** The addresses of a node's running probe pod. Up to eight minutes old unless `fresh`. */
  apiProbePod(nodeName: string, fresh: boolean): Promise<string[]>;
  /** The reason of a node's NodenetProblem condition, if it has one. */
  apiVerdict(nodeName: string): Promise<string | undefined>;
  /** Waits for a node to renew its Lease, and returns whether it did. */
  apiHeartbeat(nodeName: string): Promise<boolean>;
}

/** The keys that follow `own` on a ring of hashes, so that every key is chosen by as many others. */
export function followers(own: string, keys: string[]): string[] {
  const positionOf = (key: string): string => createHash('sha256').update(key).digest('hex');
  const start = positionOf(own);
  // Those before the start sort after all the others.
  const ring = keys.filter((key) => key !== own).map((key) => ({ key, position: positionOf(key) }));
  return ring
    .map(({ key, position }) => ({ key, place: position > start ? position : `z${position}` }))
    .sort((a, b) => (a.place < b.place ? -1 : 1))
    .slice(0, PEERS)
    .map(({ key }) => key);
}

const table = z.object({ rows: z.array(z.object({ cells: z.tuple([z.string()], z.unknown()) })).nullish() });
const pods = z.object({ items: z.array(apiPod) });
const lease = z.object({ spec: z.object({ renewTime: z.string().optional() }) });
const conditions = z.object({
  status: z.object({ conditions: z.array(z.object({ type: z.string(), reason: z.string().optional() })).nullish() }),
});

function unlessGone(error: unknown): undefined {
  if (error instanceof ApiRefusal && error.status === 404) return undefined;
  throw error;
}

/**
 * Keeps each answer for a while. A failure is not kept. An answer that is not `whole`, as while a cluster starts, is
 * kept for a short time at first, which doubles each time that it is read again.
 */
function kept<T>(
  whole: (value: T) => boolean,
): (question: string, read: () => Promise<T>, fresh?: boolean) => Promise<T> {
  const answers = new Map<string, { value: T; age: () => number; seconds: number }>();
  return async (question, read, fresh = false) => {
    const known = answers.get(question);
    for (const [key, { age }] of answers) if (age() > KEPT_SECONDS) answers.delete(key);
    if (known && !fresh && known.age() <= known.seconds) return known.value;
    const value = await read();
    const wait = known && !whole(known.value) ? Math.min(known.seconds * 2, KEPT_SECONDS) : FIRST_WAIT_SECONDS;
    answers.set(question, { value, age: stopwatch(), seconds: whole(value) ? KEPT_SECONDS : wait });
    return value;
  };
}

export function peerSource(client: ApiClient): (cycle: Cycle) => PeerSource {
  const peers = kept<ApiNode[]>((nodes) => nodes.length > 0 && nodes.every(({ ready }) => ready));
  const probePods = kept<string[]>((addresses) => addresses.length > 0);

  return ({ signal, ownDisk }) => {
    // Version 0 is answered from the API server's cache, and spares etcd.
    const get = <T>(path: string, schema: z.ZodType<T>, query = {}, accept?: string): Promise<T> =>
      client.call(
        { path: `${path}?${new URLSearchParams({ resourceVersion: '0', ...query }).toString()}`, accept, signal },
        schema,
      );
    const nodePath = (name: string): string => `/api/v1/nodes/${encodeURIComponent(name)}`;
    const ownNamespace = async (): Promise<string | undefined> => (await ownDisk.text(NAMESPACE_FILE))?.trim();

    async function readPeers(nodeName: string): Promise<ApiNode[]> {
      // A table has one short row for each node, where the objects would take megabytes.
      const { rows } = await get('/api/v1/nodes', table, { includeObject: 'None' }, TABLE);
      const names = followers(nodeName, rows?.map(({ cells }) => cells[0]) ?? []);
      const nodes = await Promise.all(names.map((name) => get(nodePath(name), apiNode).catch(unlessGone)));
      return nodes.filter((node) => node !== undefined);
    }

    async function readProbePod(nodeName: string): Promise<string[]> {
      const { items } = await get(`/api/v1/namespaces/${(await ownNamespace()) ?? DEFAULT_NAMESPACE}/pods`, pods, {
        labelSelector: `app.kubernetes.io/name=${PROBE_LABEL}`,
        fieldSelector: `spec.nodeName=${nodeName}`,
      });
      return items.find(({ deleting, containers }) => !deleting && containers.some((it) => it.running))?.ips ?? [];
    }

    return {
      ownNamespace,
      apiPeers: (nodeName) => peers(nodeName, () => readPeers(nodeName)),
      apiProbePod: (nodeName, fresh) => probePods(nodeName, () => readProbePod(nodeName), fresh),
      async apiVerdict(nodeName) {
        const node = await get(nodePath(nodeName), conditions).catch(unlessGone);
        return node?.status.conditions?.find(({ type }) => type === 'NodenetProblem')?.reason;
      },
      async apiHeartbeat(nodeName) {
        const path = `/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/${encodeURIComponent(nodeName)}`;
        const renewal = async (): Promise<string | undefined> => (await get(path, lease)).spec.renewTime;
        const [first, waited] = [await renewal(), stopwatch()];
        while (waited() < HEARTBEAT_SECONDS) {
          await sleep(500, undefined, { signal });
          if ((await renewal()) !== first) return true;
        }
        return false;
      },
    };
  };
}
