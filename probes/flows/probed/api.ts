import { Absent } from '../../errors.ts';
import { defineFact, type Facts } from '../../facts.ts';
import type { Aim } from '../../host/net/probe.ts';
import { kubeletPresence } from '../../node/installation.ts';
import { apiServerAddresses, type ServiceAddress } from '../../node/services/core.ts';
import { ipvsUse, serviceProxy } from '../../node/services/proxy.ts';
import { stateOf } from '../needed/pod-flows.ts';
import { fromNode, type Origin, originsFor } from './origins.ts';
import { arrives, FEW_REPEATS, type Probe, probe, type Target, type Try } from './probe.ts';

const MOST_ENDPOINTS = 3;

export interface ApiProbes {
  /** By the ClusterIP: from the probe pod if there is one, and from the node. */
  service: Probe[];
  /** From the node to one endpoint. After a failure, to more of them and from the probe pod too. */
  direct: Probe[];
}

/** Tells the tracer whether kube-proxy's rules must translate the address. */
export async function serviceState(facts: Facts, { inRules }: ServiceAddress): Promise<Target['service']> {
  const proxy = await facts.ifKnown(serviceProxy);
  return proxy?.kind === 'replacement' ? undefined : stateOf(inRules, await facts.ifKnown(ipvsUse));
}

export const apiProbes = defineFact(async (host, facts): Promise<ApiProbes> => {
  await facts.get(kubeletPresence);
  const [service] = await facts.get(apiServerAddresses);
  if (!service) throw new Absent('nothing here names the kubernetes Service');

  async function send(aim: Aim): Promise<Try> {
    const { outcome, error, seconds } = await host.knock({ ...aim, protocol: 'tcp', tls: true });
    return { outcome: error ?? outcome, answered: outcome === 'answered', seconds };
  }
  async function call(origins: Origin[], targets: Omit<Target, 'protocol'>[]): Promise<Probe[]> {
    const plan = { first: 1, repeats: FEW_REPEATS, send };
    const calls = origins.flatMap((from) => targets.map((to) => probe(facts, from, { ...to, protocol: 'tcp' }, plan)));
    return (await Promise.all(calls)).flat();
  }

  const { address, port } = service;
  const origins = await originsFor(facts, address);
  const endpoints = service.endpoints
    .slice(0, MOST_ENDPOINTS)
    .map((it) => ({ name: 'the API server', address: it.address, port: it.port }));
  const [byService, direct] = await Promise.all([
    call(origins, [{ name: 'the kubernetes Service', address, port, service: await serviceState(facts, service) }]),
    call([fromNode], endpoints.slice(0, 1)),
  ]);
  if (byService.length === 0) throw new Absent('the kubernetes Service was not probed');
  const failing = byService.filter((it) => !arrives(it) && !it.excuse);
  const more = await Promise.all([
    call([fromNode], failing.length > 0 && !direct.some(arrives) ? endpoints.slice(1) : []),
    call(
      failing.map(({ from }) => from).filter(({ kind }) => kind === 'pod'),
      direct.filter(arrives).map((it) => ({ name: it.name, address: it.address, port: it.port })),
    ),
  ]);
  return { service: byService, direct: [...direct, ...more.flat()] };
});
