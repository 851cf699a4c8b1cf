import { createHash } from 'node:crypto';
import { Absent } from '../errors.ts';
import { defineFact, type Fact } from '../facts.ts';
import type { ApiEndpointSlice, ApiNode, ApiService } from '../host/api/objects.ts';
import type { Host } from '../host/host.ts';
import { identity } from './basics.ts';
import { kubeletPresence } from './installation.ts';
import { kubeletSettings } from './kubelet/settings.ts';

const PEERS = 3;

/** The name that the kubelet registers, as far as the node itself can tell. */
export const nodeName = defineFact(async (_, facts) => {
  if (facts.settings.nodeName !== undefined) return facts.settings.nodeName;
  const override = (await facts.ifKnown(kubeletSettings))?.hostnameOverride;
  return (override ?? (await facts.get(identity)).hostname).trim().toLowerCase();
});

const apiAccess = defineFact(async (host, facts) => {
  await facts.get(kubeletPresence);
  await host.offerApiServer((await facts.ifKnown(kubeletSettings))?.server);
  return facts.get(nodeName);
});

/** Each is `Absent` without credentials, and an error when the API server does not answer. */
function defineApiFact<T>(read: (host: Host, nodeName: string) => Promise<T>): Fact<T> {
  return defineFact(async (host, facts) => read(host, await facts.get(apiAccess)));
}

export const ownNode = defineApiFact(async (host, name) => {
  const node = await host.apiNode(name);
  if (!node) throw new Error(`the API server has no Node named ${name}; set --node-name`);
  return node;
});

export const ownPods = defineApiFact((host, name) => host.apiPods(name));

/** Up to five minutes old. Confirm with `host.apiEndpoints(…, true)` before blaming anything on an endpoint. */
export interface Service extends ApiService {
  slices: ApiEndpointSlice[];
}

async function withEndpoints(host: Host, service: ApiService): Promise<Service> {
  return { ...service, slices: await host.apiEndpoints(service.namespace, service.name, false) };
}

export const kubernetesService = defineApiFact(async (host) => withEndpoints(host, await host.apiServerService()));

export const dnsService = defineApiFact(async (host) => {
  const service = await host.apiDnsService();
  if (!service) throw new Absent('kube-system has no Service labelled as the cluster DNS');
  return withEndpoints(host, service);
});

/** Up to an hour old. Confirm with `host.apiNode` before blaming anything on one of these nodes. */
export const nodePage = defineApiFact((host, name) => host.apiNodePage(name));

const ringPosition = (name: string): string => createHash('sha256').update(name).digest('hex');

/** The nodes that follow `name` on a ring of hashed names, so that every node is the peer of some others. */
export function choosePeers(name: string, nodes: ApiNode[]): ApiNode[] {
  const own = ringPosition(name);
  const ring = nodes
    .filter((node) => node.name !== name && node.internalIps.length > 0)
    .map((node) => ({ node, position: ringPosition(node.name) }))
    .sort((a, b) => (a.position < b.position ? -1 : 1));
  const after = ring.filter(({ position }) => position > own);
  return [...after, ...ring.slice(0, ring.length - after.length)].slice(0, PEERS).map(({ node }) => node);
}

export const peers = defineFact(async (_, facts) =>
  choosePeers(await facts.get(nodeName), (await facts.get(nodePage)).nodes),
);
