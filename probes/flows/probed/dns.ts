import { canonical, isAddress } from '../../address.ts';
import { Absent, recordedOr } from '../../errors.ts';
import { defineFact, defineRememberedFact, type Facts } from '../../facts.ts';
import { followers } from '../../host/api/peers.ts';
import type { Host } from '../../host/host.ts';
import type { Aim, Lookup } from '../../host/net/probe.ts';
import { graces, isWithin } from '../../node/age.ts';
import { clock } from '../../node/basics.ts';
import { dnsService, nodeName } from '../../node/cluster.ts';
import { kubeletSettings } from '../../node/kubelet/settings.ts';
import { isOwnEnd, MAX_NAMESERVERS } from '../../node/resolv-conf.ts';
import { clusterDnsAddresses, endpointsBehind } from '../../node/services/core.ts';
import { serviceState } from './api.ts';
import { CLOSED_PORT, originsFor } from './origins.ts';
import {
  FEW_REPEATS,
  isPrompt,
  knocking,
  type Plan,
  type Probe,
  probe,
  REPEATS,
  type Target,
  type Try,
} from './probe.ts';

const MOST_ENDPOINTS = 8;
/** How many lookups go to the Service and to each endpoint: on a first pass or after a failure, and otherwise. */
const counts = { wary: { service: 12, endpoint: 12 }, calm: { service: 4, endpoint: 2 } };

export interface DnsEndpoint {
  address: string;
  port: number;
  nodeName?: string | undefined;
}

export interface EndpointProbe extends Probe, Pick<DnsEndpoint, 'nodeName'> {
  /** For one that fails: a call to a closed port of its address, which its kernel answers without the server. */
  control?: Probe | undefined;
  /** For one that is silent while its kernel answers: the same lookup over TCP. `stalled` is a connection that opened. */
  overTcp?: Probe | undefined;
}

/** How one name resolves at one of the addresses that the kubelet gives to pods. */
export interface Resolution {
  /** It ends with a dot, so that no search domain is tried. */
  name: string;
  /** The config lists it. */
  outside: boolean;
  /** From the probe pod, unless there is none or policy stops it. */
  main: Probe;
  /** From the other origin. */
  others: Probe[];
  endpoints: EndpointProbe[];
  /** Lookups at the address fail, or are slow. */
  harmed: boolean;
  /** DNS pods have just come or gone, and kube-proxy may not have followed yet. */
  settling: boolean;
  /** An older release recorded it, which did not repeat what failed. */
  unrepeated: boolean;
}

/** The addresses that the kubelet gives to pods, and a name that every cluster has, so that no lookup leaves it. */
export const clusterResolvers = defineFact(async (_, facts) => {
  const { clusterDns, clusterDomain } = await facts.get(kubeletSettings);
  const addresses = clusterDns.value.filter((address) => isAddress(address) && !isOwnEnd(address)).map(canonical);
  if (addresses.length === 0 || !clusterDomain.value) throw new Absent('the kubelet names no cluster DNS and domain');
  const domain = clusterDomain.value.replace(/\.$/, '');
  return {
    servers: [...new Set(addresses)].slice(0, MAX_NAMESERVERS),
    domain,
    name: `kubernetes.default.svc.${domain}.`,
  };
});

/** The ready endpoints behind a DNS address. With `host` the API server is asked again, as it must be before any blame. */
export async function dnsEndpoints(facts: Facts, address: string, host?: Host): Promise<DnsEndpoint[]> {
  const port = { address, port: 53, protocol: 'udp' };
  const service = await facts.ifKnown(dnsService);
  if (service?.clusterIps.map(canonical).includes(address)) {
    const fresh = await host?.apiEndpoints(service.namespace, service.name, true).catch(() => undefined);
    return endpointsBehind({ ...service, slices: fresh ?? service.slices }, port).filter(({ ready }) => ready);
  }
  const known = (await facts.ifKnown(clusterDnsAddresses)) ?? [];
  return known.find((it) => it.address === address && it.protocol === 'udp')?.endpoints ?? [];
}

async function hasJustChanged(facts: Facts): Promise<boolean> {
  const [service, { now }] = await Promise.all([facts.ifKnown(dnsService), facts.get(clock)]);
  return service?.slices.some(({ changedAt = 0 }) => isWithin(graces.endpointChange, now, changedAt)) ?? false;
}

const isBad = ({ health }: Probe): boolean => health !== 'works';

async function resolve(
  host: Host,
  facts: Facts,
  server: string,
  name: string,
  outside: boolean,
  wary: boolean,
): Promise<Resolution[]> {
  let unrepeated = false;
  async function ask(aim: Aim): Promise<Lookup> {
    const answer = await recordedOr(host.askDns(aim, name), undefined);
    if (answer) return answer;
    unrepeated = true;
    const results = await host.lookUp(aim.address, name, aim.address === server ? FEW_REPEATS : 1);
    return { result: results[(aim.attempt ?? 0) % results.length] ?? 'timeout', seconds: 0 };
  }
  async function askOverTcp(aim: Aim): Promise<Try> {
    const [opened, { result, seconds }] = await Promise.all([
      knocking(host)(aim),
      host.askDns({ ...aim, overTcp: true }, name),
    ]);
    const outcome = opened.outcome !== 'answered' ? opened.outcome : result === 'timeout' ? 'stalled' : result;
    return { outcome, answered: outcome === 'answered', seconds };
  }
  const plan = (first: number, more: Partial<Plan> = {}): Plan => ({
    first,
    repeats: REPEATS,
    send: (aim) =>
      ask(aim).then(({ result, seconds }) => ({ outcome: result, answered: result === 'answered', seconds })),
    ...more,
  });

  const known = (await facts.ifKnown(clusterDnsAddresses))?.find(
    (it) => it.address === server && it.origins[0] !== 'kubelet',
  );
  const service = known && (await serviceState(facts, known));
  const target: Target = { name: 'the cluster DNS', address: server, port: 53, protocol: 'udp', service };
  const count = counts[wary ? 'wary' : 'calm'];
  const origins = await originsFor(facts, server);

  async function fromOrigin(
    from: (typeof origins)[number],
  ): Promise<Pick<Resolution, 'main' | 'endpoints' | 'settling'> | undefined> {
    async function askEach(endpoints: DnsEndpoint[]): Promise<EndpointProbe[]> {
      const asked = endpoints.map(async ({ address, port, nodeName }) => {
        const pod = `the DNS pod ${address}${nodeName ? ` on ${nodeName}` : ''}`;
        const probes = await probe(facts, from, { name: pod, address, port, protocol: 'udp' }, plan(count.endpoint));
        return probes.map((it) => ({ ...it, nodeName }));
      });
      return (await Promise.all(asked)).flat();
    }
    async function withControl(endpoint: EndpointProbe): Promise<EndpointProbe> {
      if (!isBad(endpoint) || endpoint.excuse) return endpoint;
      const closed = { name: 'a closed port of that pod', address: endpoint.address, port: CLOSED_PORT };
      const knocks = { first: count.endpoint + FEW_REPEATS, repeats: REPEATS, send: knocking(host) };
      const [control] = await probe(facts, from, { ...closed, protocol: 'tcp' }, knocks);
      if (control?.health !== 'works' || endpoint.tries.some(({ outcome }) => outcome !== 'timeout'))
        return { ...endpoint, control };
      const same = { name: 'that pod', address: endpoint.address, port: endpoint.port, protocol: 'tcp' } as const;
      const [overTcp] = await probe(facts, from, same, { first: 2, repeats: 0, send: askOverTcp });
      return { ...endpoint, control, overTcp };
    }

    const all = await dnsEndpoints(facts, server);
    const chosen = followers(
      await facts.get(nodeName),
      all.map(({ address }) => address),
    );
    const [[first], some] = await Promise.all([
      probe(facts, from, target, plan(count.service)),
      askEach(all.filter(({ address }) => chosen.includes(address))),
    ]);
    if (!first || first.excuse || ![first, ...some].some(isBad))
      return first && { main: first, endpoints: some, settling: false };

    const ready = await dnsEndpoints(facts, server, host);
    const asked = some.filter(({ address }) => ready.some((it) => it.address === address));
    const rest = ready.filter(({ address }) => !chosen.includes(address)).slice(0, MOST_ENDPOINTS - asked.length);
    // An endpoint that fails does no harm where the Service sends nothing to it, so that is looked at closely.
    const closely = plan(REPEATS, { repeats: 0, after: count.service + REPEATS });
    const [[main = first], endpoints] = await Promise.all([
      isBad(first) || !asked.some(isBad) ? [first] : probe(facts, from, target, closely),
      askEach(asked.some(isBad) ? [] : rest).then((more) => Promise.all([...asked, ...more].map(withControl))),
    ]);
    const gone = all.some(({ address }) => !ready.some((it) => it.address === address));
    return { main, endpoints, settling: gone || (await hasJustChanged(facts)) };
  }

  const [preferred, other] = origins;
  let [found, others] = await Promise.all([
    preferred && fromOrigin(preferred),
    other && !outside ? probe(facts, other, target, plan(1, { repeats: FEW_REPEATS, after: 3 * REPEATS })) : [],
  ]);
  if (other && (!found || found.main.excuse)) [found, others] = [await fromOrigin(other), found ? [found.main] : []];
  if (!found) return [];
  const harmed = isBad(found.main) || (found.endpoints.some(isBad) && !found.main.tries.every(isPrompt));
  return [{ name, outside, ...found, others, harmed, unrepeated }];
}

export const dnsProbes = defineRememberedFact<Resolution[]>(async (host, facts, previous) => {
  const { servers, name } = await facts.get(clusterResolvers);
  const wary = previous?.some(({ harmed }) => harmed) ?? true;
  const outside = (facts.settings.lookups ?? []).map((it) => it.replace(/\.?$/, '.'));
  const found = await Promise.all([
    ...servers.map((server) => resolve(host, facts, server, name, false, wary)),
    ...servers.slice(0, 1).flatMap((server) => outside.map((it) => resolve(host, facts, server, it, true, wary))),
  ]);
  return found.flat();
});
