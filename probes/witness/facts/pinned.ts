import { canonical } from '../../address.ts';
import { defineFact, type Facts } from '../../facts.ts';
import { SAMPLE_GAP_SECONDS } from '../../host/activity/source.ts';
import type { Tracked, Which } from '../../host/activity/tracked.ts';
import type { Host } from '../../host/host.ts';
import { dnsService } from '../../node/cluster.ts';
import { kubeletPresence } from '../../node/installation.ts';
import { serviceRules } from '../../node/services/rules.ts';
import type { ServicePort } from '../../node/services/set.ts';
import { grouped } from '../wording.ts';
import { answeredEntries, attemptKey, unansweredEntries } from './attempts.ts';

/** A resolver tries again after five seconds. */
const SAMPLES = 3;
const SERVICES_READ = 8;

export interface PinnedFlow {
  entry: Tracked;
  service: ServicePort;
  endpoints: string[];
}

/** The entries of UDP Services that lead to no present endpoint. */
async function astray(facts: Facts, entries: Tracked[]): Promise<PinnedFlow[]> {
  const translated = entries.filter(({ protocol, address, server }) => protocol === 'udp' && server !== address);
  if (translated.length === 0) return [];
  const rules = await facts.get(serviceRules);
  // IPVS keeps its own table of connections.
  if (rules.live?.mode === 'ipvs') return [];
  const found = grouped(translated, ({ address, port }) => `${address} ${port}`)
    .slice(0, SERVICES_READ)
    .map(async ([, alike]): Promise<PinnedFlow[]> => {
      const [{ address, port }] = alike;
      const service = (await rules.at(address)).find((it) => it.port === port && it.protocol === 'udp');
      const endpoints = (await service?.endpoints())?.map((it) => canonical(it.address)) ?? [];
      if (!service || endpoints.length === 0) return [];
      return alike.filter(({ server }) => !endpoints.includes(server)).map((entry) => ({ entry, service, endpoints }));
    });
  return (await Promise.all(found)).flat();
}

/** An entry that once had an answer may lead to a pod that is ending and still answers. For the DNS, the API server tells. */
async function onceAnswered(host: Host, facts: Facts): Promise<PinnedFlow[]> {
  const dns = await facts.ifKnown(dnsService);
  if (!dns) return [];
  const { entries } = await facts.get(answeredEntries);
  const isGone = (slices: typeof dns.slices, { server }: Tracked): boolean =>
    !slices.some(({ endpoints }) => endpoints.some(({ address }) => canonical(address) === server));
  const suspects = await astray(
    facts,
    entries.filter(({ address }) => dns.clusterIps.includes(address)),
  );
  if (suspects.length === 0) return [];
  const fresh = await host.apiEndpoints(dns.namespace, dns.name, true).catch(() => undefined);
  return suspects.filter(({ entry }) => fresh && isGone(fresh, entry));
}

/** Returns those whose client sends again within a few seconds. Any other entry is only ageing out. */
async function stillInUse(host: Host, which: Which, suspects: PinnedFlow[]): Promise<PinnedFlow[]> {
  let left = suspects;
  for (let sample = 1; sample <= SAMPLES && left.length > 0; sample++) {
    const { entries } = await host.trackedConnections(which, sample);
    const now = ({ entry }: PinnedFlow): Tracked | undefined =>
      entries.find(
        (it) => attemptKey(it) === attemptKey(entry) && it.server === entry.server && it.sport === entry.sport,
      );
    const used = left.filter((it) => (now(it)?.idle ?? Infinity) < it.entry.idle + sample * SAMPLE_GAP_SECONDS);
    if (used.length > 0) return used;
    left = left.filter(
      (it) => now(it) && it.entry.idle + sample * SAMPLE_GAP_SECONDS < (SAMPLES + 1) * SAMPLE_GAP_SECONDS,
    );
  }
  return [];
}

/** UDP clients whose conntrack entry keeps sending them to a pod that has left their Service. */
export const pinnedFlows = defineFact(async (host, facts): Promise<PinnedFlow[]> => {
  await facts.get(kubeletPresence);
  const found = await Promise.all([
    facts
      .get(unansweredEntries)
      .then(async ({ entries }) => stillInUse(host, 'unanswered', await astray(facts, entries))),
    onceAnswered(host, facts).then((suspects) => stillInUse(host, 'answered', suspects)),
  ]);
  return found.flat();
});
