import * as z from 'zod';
import { withPort } from '../../address.ts';
import type { Cycle } from '../source.ts';
import { type ApiClient, ApiRefusal, serviceFromEnvironment } from './client.ts';
import {
  type ApiEndpointSlice,
  apiEndpointSlice,
  type ApiEvent,
  apiEvent,
  type ApiNode,
  apiNode,
  type ApiPod,
  apiPod,
  type ApiService,
  apiService,
} from './objects.ts';

const PAGE_SIZE = 250;
const MAX_PAGES = 20;
const FOUND_SERVICE_SECONDS = 3;
const SERVICE_SECONDS = 300;
const NODE_PAGE_SECONDS = 3600;
// The API server has no cache for events, and an outage makes every node ask at once.
const EVENT_SECONDS = { found: 120, none: 20 };

export interface NodePage {
  nodes: ApiNode[];
  /** The page holds every node of the cluster. */
  complete: boolean;
}

/** Every method but the first two rejects with `Absent` where the agent has no credentials. */
export interface ApiSource {
  /** The `kubernetes` Service as the agent's environment names it. */
  apiServiceAddress(): Promise<{ address: string; port: number } | undefined>;
  /** Offers the kubelet's `server` URL as a way in for when the ClusterIP fails. */
  offerApiServer(url: string | undefined): Promise<void>;
  apiNode(name: string): Promise<ApiNode | undefined>;
  apiPods(nodeName: string): Promise<ApiPod[]>;
  /** Up to five minutes old. */
  apiServerService(): Promise<ApiService>;
  /** Up to five minutes old. */
  apiDnsService(): Promise<ApiService | undefined>;
  /** Up to five minutes old unless `fresh`. */
  apiEndpoints(namespace: string, service: string, fresh: boolean): Promise<ApiEndpointSlice[]>;
  /** Up to an hour old: one page of nodes, in time the one that holds `nodeName`. */
  apiNodePage(nodeName: string): Promise<NodePage>;
  /** Up to two minutes old: the kubelet's events on sandboxes that it could not create for a pod of this name. */
  apiSandboxFailures(namespace: string, pod: string): Promise<ApiEvent[]>;
  /**
   * The Service that has this ClusterIP. It is a few seconds old, and the answer that there is none up to five minutes.
   * Before Kubernetes 1.31 the server refuses the question.
   */
  apiServiceAt(address: string): Promise<ApiService | undefined>;
}

/** Keeps the answer to each question for some seconds. A failure is not kept. */
export function kept<T>(
  seconds: number | ((value: T) => number),
): (question: string, read: () => Promise<T>, fresh?: boolean) => Promise<T> {
  const answers = new Map<string, { value: T; until: number }>();
  return async (question, read, fresh = false) => {
    for (const [key, { until }] of answers) if (performance.now() > until) answers.delete(key);
    const known = fresh ? undefined : answers.get(question);
    if (known) return known.value;
    const value = await read();
    answers.set(question, {
      value,
      until: performance.now() + (typeof seconds === 'number' ? seconds : seconds(value)) * 1000,
    });
    return value;
  };
}

interface Page<T> {
  items: T[];
  metadata: { continue?: string };
}

const pageOf = <T>(item: z.ZodType<T>): z.ZodType<Page<T>> =>
  z.object({ items: z.array(item), metadata: z.object({ continue: z.string().optional() }) });
const pages = {
  events: pageOf(apiEvent),
  nodes: pageOf(apiNode),
  pods: pageOf(apiPod),
  services: pageOf(apiService),
  slices: pageOf(apiEndpointSlice),
};

export function apiSource(client: ApiClient): (cycle: Cycle) => ApiSource {
  const serverService = kept<ApiService>(SERVICE_SECONDS);
  const dnsService = kept<ApiService | undefined>(SERVICE_SECONDS);
  const endpoints = kept<ApiEndpointSlice[]>(SERVICE_SECONDS);
  const nodePage = kept<NodePage>(NODE_PAGE_SECONDS);
  const sandboxFailures = kept<ApiEvent[]>((events) => EVENT_SECONDS[events.length > 0 ? 'found' : 'none']);
  // A Service that has been deleted must not look like one whose rules are missing.
  const serviceAt = kept<ApiService | undefined>((service) => (service ? FOUND_SERVICE_SECONDS : SERVICE_SECONDS));
  let cursor = '';

  return ({ signal }) => {
    const get = <T>(path: string, query: Record<string, string>, schema: z.ZodType<T>): Promise<T> =>
      client.call({ path: `${path}?${new URLSearchParams(query).toString()}`, signal }, schema);
    // Version 0 is answered from the API server's cache, and spares etcd.
    const cached = { resourceVersion: '0' };

    async function listAll<T>(
      path: string,
      selector: Record<string, string>,
      schema: z.ZodType<Page<T>>,
    ): Promise<T[]> {
      const items: T[] = [];
      let position: Record<string, string> = cached;
      for (let count = 0; count < MAX_PAGES; count++) {
        const page = await get(path, { ...selector, limit: String(PAGE_SIZE), ...position }, schema);
        items.push(...page.items);
        if (!page.metadata.continue) return items;
        position = { continue: page.metadata.continue };
      }
      throw new Error(`the API server lists more than ${MAX_PAGES} pages of ${path}`);
    }

    // Nodes come in name order. The cursor moves a page an hour until it rests on this node's own page,
    // so that in a cluster of any size each node is among the peers of its neighbours by name.
    async function readNodePage(nodeName: string): Promise<NodePage> {
      // A list at version 0 would ignore the limit.
      const from = (token: string): Promise<Page<ApiNode>> =>
        get('/api/v1/nodes', { limit: String(PAGE_SIZE), ...(token && { continue: token }) }, pages.nodes);
      const { items, metadata } = await from(cursor).catch((error: unknown) => {
        if (error instanceof ApiRefusal && error.status === 410) return from(error.continueToken ?? '');
        throw error;
      });
      const complete = !cursor && !metadata.continue;
      if (!items.some(({ name }) => name === nodeName)) cursor = metadata.continue ?? '';
      return { nodes: items, complete };
    }

    return {
      apiServiceAddress: () => Promise.resolve(serviceFromEnvironment()),
      offerApiServer(url) {
        client.kubeletServer = url ?? client.kubeletServer;
        return Promise.resolve();
      },
      apiNode: (name) =>
        get(`/api/v1/nodes/${encodeURIComponent(name)}`, cached, apiNode).catch((error: unknown) => {
          if (error instanceof ApiRefusal && error.status === 404) return undefined;
          throw error;
        }),
      apiPods: (nodeName) => listAll('/api/v1/pods', { fieldSelector: `spec.nodeName=${nodeName}` }, pages.pods),
      apiServerService: () =>
        serverService('default/kubernetes', () =>
          get('/api/v1/namespaces/default/services/kubernetes', cached, apiService),
        ),
      apiDnsService: () =>
        dnsService('kube-system', async () => {
          const selector = { labelSelector: 'k8s-app in (kube-dns,coredns)' };
          const found = await listAll('/api/v1/namespaces/kube-system/services', selector, pages.services);
          const serving = found.filter(
            ({ clusterIps, ports }) => clusterIps[0] && ports.some(({ port }) => port === 53),
          );
          return serving.find(({ name }) => name === 'kube-dns') ?? serving[0];
        }),
      async apiEndpoints(namespace, service, fresh) {
        const path = `/apis/discovery.k8s.io/v1/namespaces/${namespace}/endpointslices`;
        const read = (): Promise<ApiEndpointSlice[]> =>
          listAll(path, { labelSelector: `kubernetes.io/service-name=${service}` }, pages.slices);
        const slices = await endpoints(`${namespace}/${service}`, read, fresh);
        if (namespace !== 'default' || service !== 'kubernetes') return slices;
        client.endpoints = slices.flatMap(({ endpoints, ports }) =>
          endpoints.map(({ address }) => `https://${withPort(address, ports[0]?.port ?? 443)}`),
        );
        return slices;
      },
      apiNodePage: (nodeName) => nodePage(nodeName, () => readNodePage(nodeName)),
      apiSandboxFailures: (namespace, pod) =>
        sandboxFailures(`${namespace}/${pod}`, () => {
          const fieldSelector = `involvedObject.name=${pod},reason=FailedCreatePodSandBox`;
          return listAll(`/api/v1/namespaces/${namespace}/events`, { fieldSelector }, pages.events);
        }),
      apiServiceAt: (address) =>
        serviceAt(address, async () =>
          (await listAll('/api/v1/services', { fieldSelector: `spec.clusterIP=${address}` }, pages.services)).at(0),
        ),
    };
  };
}
