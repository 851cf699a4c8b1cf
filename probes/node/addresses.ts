import { canonical, isAddress, isLoopback } from '../address.ts';
import { defineFact, type Facts } from '../facts.ts';
import { ownNode } from './cluster.ts';
import { kubeletSettings } from './kubelet/settings.ts';

/** The addresses that something names as this node's, the most trusted first. The control plane calls the first. */
export const namedAddresses = defineFact(async (_, facts) => {
  const { nodeIps } = await facts.get(kubeletSettings);
  const sources = {
    "the Node's InternalIP": (await facts.ifKnown(ownNode))?.internalIps ?? [],
    "the kubelet's --node-ip": nodeIps,
    "nodenet's --node-ip": [facts.settings.nodeIp ?? ''],
  };
  return Object.entries(sources).flatMap(([source, addresses]) =>
    addresses.filter(isAddress).map((address) => ({ address: canonical(address), source })),
  );
});

export const advertisedAddress = defineFact(async (_, facts) => (await facts.get(namedAddresses)).at(0));

/** Where the kubelet calls the API server, unless that is a name. */
export const apiServerEndpoint = defineFact(async (_, facts) => {
  const { server = '' } = await facts.get(kubeletSettings);
  if (!URL.canParse(server)) return undefined;
  const { hostname, port } = new URL(server);
  const address = hostname === 'localhost' ? '127.0.0.1' : hostname.replace(/[[\]]/g, '');
  return isAddress(address) ? { address: canonical(address), port: Number(port || 443) } : undefined;
});

/** The same, unless that is a load balancer on loopback, as on k3s, which says nothing of the real endpoints. */
export async function remoteApiServer(facts: Facts): Promise<{ address: string; port: number }[]> {
  const endpoint = await facts.ifKnown(apiServerEndpoint);
  return endpoint && !isLoopback(endpoint.address) ? [endpoint] : [];
}
