import { defineFact } from '../../facts.ts';
import type { ApiPod } from '../../host/api/objects.ts';
import type { ListedSandbox, SandboxNetwork } from '../../host/cri/objects.ts';
import { ownPods } from '../cluster.ts';
import { listedSandboxes, sandboxes } from '../runtime.ts';

/** A pod of this node, as the API server and the runtime tell of it. At least one of them does. */
export interface Pod {
  namespace: string;
  name: string;
  uid: string;
  api: ApiPod | undefined;
  /** Its newest sandbox, which may have stopped. */
  sandbox: ListedSandbox | undefined;
  /** The sandbox's network, where the runtime gave it. */
  network: SandboxNetwork | undefined;
}

export interface KnownPods {
  all: Pod[];
  /** Which sources answered. A pod that a source does not list is gone only if that source answered. */
  byApi: boolean;
  byRuntime: boolean;
}

export const podName = ({ namespace, name }: Pick<Pod, 'namespace' | 'name'>): string => `${namespace}/${name}`;

export const knownPods = defineFact(async (_, facts): Promise<KnownPods> => {
  const [pods, listed, described] = await Promise.all([
    facts.ifKnown(ownPods),
    facts.ifKnown(listedSandboxes),
    facts.ifKnown(sandboxes),
  ]);
  const networks = new Map(described?.map((it) => [it.id, it]));
  const newest = new Map(listed?.toSorted((a, b) => a.createdAt - b.createdAt).map((it) => [it.uid, it]));
  const join = (named: ApiPod | ListedSandbox, api: ApiPod | undefined): Pod => {
    const { namespace, name, uid } = named;
    const sandbox = newest.get(api?.staticUid ?? uid);
    newest.delete(api?.staticUid ?? uid);
    return { namespace, name, uid, api, sandbox, network: sandbox && networks.get(sandbox.id) };
  };
  const fromApi = (pods ?? []).map((pod) => join(pod, pod));
  const all = [...fromApi, ...[...newest.values()].map((sandbox) => join(sandbox, undefined))];
  return { all, byApi: pods !== undefined, byRuntime: listed !== undefined };
});
