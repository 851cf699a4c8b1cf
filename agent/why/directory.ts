// Where names come from: the API server where it answers, and otherwise the nodes at hand.
import * as z from 'zod';
import { BadInput, messageOf } from '../../probes/errors.ts';
import type { ApiClient } from '../../probes/host/api/client.ts';
import { memoized } from '../../probes/memoized.ts';
import type { PathNode } from '../../probes/path/connection.ts';
import type { Kubectl } from '../cluster/kubectl.ts';
import { endpointsOn, nodesKnownTo, podsOn, servicesOn } from './node-objects.ts';
import type { Endpoint, Labels, Named, Node, Pod, Port, Service } from './objects.ts';
import * as schemas from './schemas.ts';

const groups = {
  pods: '/api/v1',
  services: '/api/v1',
  nodes: '/api/v1',
  namespaces: '/api/v1',
  endpointslices: '/apis/discovery.k8s.io/v1',
  networkpolicies: '/apis/networking.k8s.io/v1',
};

/** Without a namespace, it asks in all. */
interface Query {
  namespace?: string;
  name?: string;
  /** Of a pod. */
  address?: string;
  labels?: Labels;
}

export type Lister = <T>(resource: keyof typeof groups, query: Query, item: z.ZodType<T>) => Promise<T[]>;

export const labelText = (labels: Labels): string =>
  Object.entries(labels)
    .map((pair) => pair.join('='))
    .join(',');

function selectors({ name, address, labels = {} }: Query): { fieldSelector: string; labelSelector: string } {
  const fields = { ...(name && { 'metadata.name': name }), ...(address && { 'status.podIP': address }) };
  return { fieldSelector: labelText(fields), labelSelector: labelText(labels) };
}

const listOf = <T>(item: z.ZodType<T>): z.ZodType<T[]> =>
  z.object({ items: z.array(item) }).transform(({ items }) => items);

export function byKubectl(kubectl: Kubectl): Lister {
  return (resource, query, item) => {
    const { fieldSelector, labelSelector } = selectors(query);
    const scope = query.namespace === undefined ? '--all-namespaces' : `--namespace=${query.namespace}`;
    // Calico's API server also has a resource named networkpolicies.
    const kind = resource === 'networkpolicies' ? `${resource}.networking.k8s.io` : resource;
    const filters = [`--field-selector=${fieldSelector}`, `--selector=${labelSelector}`];
    return kubectl.json(['get', kind, scope, ...filters], listOf(item));
  };
}

/** With the agent's own rights, which cover pods, Services and nodes, and few EndpointSlices. */
export function byAgentAccount(api: ApiClient, signal: AbortSignal): Lister {
  return (resource, query, item) => {
    const scope = query.namespace === undefined ? '' : `/namespaces/${encodeURIComponent(query.namespace)}`;
    const path = `${groups[resource]}${scope}/${resource}?${new URLSearchParams(selectors(query)).toString()}`;
    return api.call({ path, signal }, listOf(item));
  };
}

const fits = (query: Query, it: { namespace?: string; name: string }): boolean =>
  (query.namespace ?? it.namespace) === it.namespace && (query.name ?? it.name) === it.name;

export class Directory {
  /** For each resource that only the nodes at hand could tell of: why the API server did not. */
  readonly gaps = new Map<string, string>();
  readonly #list: Lister;
  readonly #atHand: PathNode[];

  constructor(list: Lister, atHand: PathNode[]) {
    this.#list = list;
    this.#atHand = atHand;
  }

  /** The end of a message about a name that was not found. */
  limits(resource: keyof typeof groups): string {
    const gap = this.gaps.get(resource);
    return gap ? ` that ${this.#atHand.map(({ name }) => name).join(' or ')} knows of (${gap})` : '';
  }

  pods(query: Query): Promise<Pod[]> {
    return this.#orFromNodes('pods', query, schemas.pod, async (node) =>
      (await podsOn(node)).filter(
        (pod) => fits(query, pod) && !query.labels && (!query.address || pod.addresses.includes(query.address)),
      ),
    );
  }

  services(query: Query): Promise<Service[]> {
    return this.#orFromNodes('services', query, schemas.service, async (node) =>
      (await servicesOn(node)).filter((service) => fits(query, service)),
    );
  }

  nodes(query: Query): Promise<Node[]> {
    return this.#orFromNodes('nodes', query, schemas.node, async (node) =>
      (await nodesKnownTo(node)).filter((it) => fits(query, it)),
    );
  }

  /** Rejects where they cannot be read. */
  slices({ namespace, name }: Named): Promise<Endpoint[]> {
    const labels = { 'kubernetes.io/service-name': name };
    return this.#list('endpointslices', { namespace, labels }, schemas.endpointSlice).then((all) => all.flat());
  }

  /** Where the rules of the nodes at hand send a Service's port. */
  async endpointsInRules(address: string, port: Port): Promise<Endpoint[]> {
    const found = (await Promise.all(this.#atHand.map((node) => endpointsOn(node, address, port)))).flat();
    const pods = (await Promise.all(this.#atHand.map(podsOn))).flat();
    return [...new Map(found.map((it) => [it.address, it])).values()].map((endpoint) => {
      const pod = pods.find((it) => !it.hostNetwork && !it.idle && it.addresses.includes(endpoint.address));
      return { ...endpoint, pod, node: pod?.node };
    });
  }

  /** Rejects where they cannot be read. */
  readonly policies = memoized((namespace: string): Promise<schemas.NetworkPolicy[]> =>
    this.#list('networkpolicies', { namespace }, schemas.networkPolicy),
  );

  readonly namespaceLabels = memoized(async (name: string): Promise<Labels> => {
    const [labels = {}] = await this.#list('namespaces', { name }, schemas.namespaceLabels);
    return labels;
  });

  async #orFromNodes<T extends { namespace?: string; name: string }>(
    resource: keyof typeof groups,
    query: Query,
    item: z.ZodType<T>,
    onNode: (node: PathNode) => Promise<T[]>,
  ): Promise<T[]> {
    try {
      return await this.#list(resource, query, item);
    } catch (error) {
      if (this.#atHand.length === 0) throw new BadInput(messageOf(error), { cause: error });
      this.gaps.set(resource, messageOf(error));
      const all = (await Promise.all(this.#atHand.map(onNode))).flat();
      // Every node has every Service, and only one that lacks its pods shows that its traffic policy is Local.
      const isLocal = (it: T): number => Number('localInside' in it && it.localInside === true);
      all.sort((a, b) => isLocal(b) - isLocal(a));
      return [...new Map(all.toReversed().map((it) => [`${it.namespace ?? ''}/${it.name}`, it])).values()].reverse();
    }
  }
}
