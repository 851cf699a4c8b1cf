import { Absent } from '../errors.ts';
import { defineFact, type Fact } from '../facts.ts';
import type { ApiEndpointSlice, ApiNode, ApiService } from '../host/api/objects.ts';
import { followers } from '../host/api/peers.ts';
import type { Host } from '../host/host.ts';
import { identity } from './basics.ts';
import { kubeletPresence } from './installation.ts';
import { kubeletSettings } from './kubelet/settings.ts';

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

/** The nodes that follow `name` on the ring, out of one page. */
export function choosePeers(name: string, nodes: ApiNode[]): ApiNode[] {
  const named = new Map(nodes.filter(({ internalIps }) => internalIps.length > 0).map((node) => [node.name, node]));
  return followers(name, [...named.keys()]).flatMap((it) => named.get(it) ?? []);
}

const ringPeers = defineApiFact((host, name) => host.apiPeers(name));

/** The few nodes that this one probes. An older snapshot holds only a page of nodes to choose from. */
export const peers = defineFact(async (_, facts) => {
  const ring = (await facts.ifKnown(ringPeers))?.filter(({ internalIps }) => internalIps.length > 0);
  return ring ?? choosePeers(await facts.get(nodeName), (await facts.get(nodePage)).nodes);
});
