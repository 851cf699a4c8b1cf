import { canonical, isAddress } from '../../address.ts';
import { Absent } from '../../errors.ts';
import { defineFact, defineRememberedFact } from '../../facts.ts';
import type { LookupResult } from '../../host/net/probe.ts';
import { kubeletSettings } from '../../node/kubelet/settings.ts';
import { isOwnEnd, MAX_NAMESERVERS } from '../../node/resolv-conf.ts';
import { clusterDnsAddresses } from '../../node/services/core.ts';

// One can pass where most fail.
const LOOKUPS = 6;
const MOST_ENDPOINTS = 4;

export interface Lookups {
  server: string;
  /** Empty for a cloud's metadata address, which is never dialled. */
  results: LookupResult[];
}

export interface ClusterLookups {
  /** Every cluster has this name, so no lookup leaves it. */
  name: string;
  servers: Lookups[];
  onceWorked: boolean;
}

export const isAnswered = (result: LookupResult): boolean => result === 'answered';

const unlessRefused = (error: unknown): LookupResult[] => {
  if (error instanceof Absent) return [];
  throw error;
};

/** Lookups from the node itself, at each address that the kubelet gives to pods. */
export const clusterLookups = defineRememberedFact<ClusterLookups>(async (host, facts, previous) => {
  const { clusterDns, clusterDomain } = await facts.get(kubeletSettings);
  const addresses = clusterDns.value.filter((address) => isAddress(address) && !isOwnEnd(address)).map(canonical);
  if (addresses.length === 0 || !clusterDomain.value) throw new Absent('the kubelet names no cluster DNS and domain');
  const name = `kubernetes.default.svc.${clusterDomain.value.replace(/\.$/, '')}.`;
  const servers = await Promise.all(
    [...new Set(addresses)]
      .slice(0, MAX_NAMESERVERS)
      .map(async (server) => ({ server, results: await host.lookUp(server, name, LOOKUPS).catch(unlessRefused) })),
  );
  const works = servers.some(({ results }) => results.some(isAnswered));
  return { name, servers, onceWorked: works || (previous?.onceWorked ?? false) };
});

/** One lookup at some of the DNS Service's endpoints. Ask for it only after a failure, to name the pod that fails. */
export const endpointLookups = defineFact(async (host, facts): Promise<Lookups[]> => {
  const { name, servers } = await facts.get(clusterLookups);
  const endpoints = (await facts.get(clusterDnsAddresses))
    .filter(({ address, protocol }) => protocol === 'udp' && servers.some(({ server }) => server === address))
    .flatMap((service) => service.endpoints)
    .filter(({ port }) => port === 53);
  return Promise.all(
    endpoints
      .slice(0, MOST_ENDPOINTS)
      .map(async ({ address }) => ({ server: address, results: await host.lookUp(address, name, 1) })),
  );
});
