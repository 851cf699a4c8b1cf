import { Absent } from '../../errors.ts';
import { defineFact } from '../../facts.ts';
import { clusterResolvers } from '../../flows/probed/dns.ts';
import type { LookupResult } from '../../host/net/probe.ts';

// One can pass where most fail.
const LOOKUPS = 6;

export const isAnswered = (result: LookupResult): boolean => result === 'answered';

const unlessRefused = (error: unknown): LookupResult[] => {
  if (error instanceof Absent) return [];
  throw error;
};

/** Lookups from the node itself, at each address that the kubelet gives to pods. There are none for a cloud's metadata address. */
export const clusterLookups = defineFact(async (host, facts) => {
  const { servers, name } = await facts.get(clusterResolvers);
  return Promise.all(
    servers.map(async (server) => ({ server, results: await host.lookUp(server, name, LOOKUPS).catch(unlessRefused) })),
  );
});
