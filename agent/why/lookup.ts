// Finds the object that a name or an address stands for. A wrong name gets the nearest right one.
import { familyOf } from '../../probes/address.ts';
import { BadInput } from '../../probes/errors.ts';
import { didYouMean } from '../nearest.ts';
import type { ClusterView } from './cluster-view.ts';
import type { Named, Node, Pod, Service } from './objects.ts';

/** The same name in another namespace is likelier than a slip, and so is a Deployment's name for its pod. */
function suggestion(kind: string, wanted: Named, neighbours: Named[], namesakes: Named[]): string {
  const [namesake] = namesakes;
  if (namesake) return `; did you mean ${kind}/${namesake.namespace}/${namesake.name}?`;
  const longer = neighbours.filter(({ name }) => name.startsWith(`${wanted.name}-`));
  const typed = (it: Named): string =>
    `${kind}/${it.namespace === wanted.namespace ? '' : `${it.namespace}/`}${it.name}`;
  return didYouMean(typed(wanted), (longer.length > 0 ? longer : neighbours).map(typed));
}

async function find<T extends Named>(
  [kind, noun]: [kind: string, noun: string],
  wanted: Named,
  list: (query: Partial<Named>) => Promise<T[]>,
  limits: () => string,
): Promise<T> {
  const [found] = await list(wanted);
  if (found) return found;
  const [neighbours, namesakes] = await Promise.all([
    list({ namespace: wanted.namespace }).catch(() => []),
    list({ name: wanted.name }).catch(() => []),
  ]);
  const hint = suggestion(kind, wanted, neighbours, namesakes);
  throw new BadInput(`the namespace ${wanted.namespace} has no ${noun} ${wanted.name}${limits()}${hint}`);
}

export function findPod({ directory }: ClusterView, wanted: Named): Promise<Pod> {
  return find(['pod', 'pod'], wanted, directory.pods.bind(directory), () => directory.limits('pods'));
}

export function findService({ directory }: ClusterView, wanted: Named): Promise<Service> {
  return find(['svc', 'Service'], wanted, directory.services.bind(directory), () => directory.limits('services'));
}

export async function findNode({ directory }: ClusterView, name: string): Promise<Node> {
  const [found] = await directory.nodes({ name });
  if (found) return found;
  const names = (await directory.nodes({})).map((node) => `node/${node.name}`);
  throw new BadInput(`the cluster has no node ${name}${directory.limits('nodes')}${didYouMean(`node/${name}`, names)}`);
}

interface Holder {
  pod?: Pod;
  node?: Node;
  /** False when the pods could not be listed, so that the address may still be a pod's. */
  certain: boolean;
}

/** A person may lack the right to list the whole cluster. The address is then followed without a name. */
export async function holderOf({ directory }: ClusterView, address: string): Promise<Holder> {
  const [byFirst, nodes] = await Promise.all([
    directory.pods({ address }).catch(() => undefined),
    directory.nodes({}).catch(() => []),
  ]);
  // The API server finds a pod only by its first address, which is of the same family as its node's first.
  const maybeSecond = byFirst?.length === 0 && nodes.some(({ addresses }) => isSecondFamily(address, addresses));
  const pods = maybeSecond ? await directory.pods({}).catch(() => undefined) : byFirst;
  return {
    // A pod that has ended still shows its old address.
    pod: pods?.find(({ hostNetwork, idle, addresses }) => !hostNetwork && !idle && addresses.includes(address)),
    node: nodes.find(({ addresses }) => addresses.includes(address)),
    certain: pods !== undefined,
  };
}

const isSecondFamily = (address: string, addresses: string[]): boolean =>
  addresses.map(familyOf).indexOf(familyOf(address)) > 0;
