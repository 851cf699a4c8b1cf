import { canonical, familyOf } from '../../address.ts';
import type { Facts } from '../../facts.ts';
import { serviceProxy } from '../../node/services/proxy.ts';
import { serviceRules } from '../../node/services/rules.ts';
import { type OwnFlow, serviceNameOf } from '../../settings.ts';
import type { Choices, End, Flow } from '../flow.ts';
import type { Surroundings } from '../surroundings.ts';
import { MAX_PODS } from './pod-flows.ts';

const MAX_SERVICE_PORTS = 8;

async function endsOf(around: Surroundings, end: string): Promise<End[]> {
  if (end === 'node') return [around.node];
  if (end === 'pod') return around.pods.slice(0, MAX_PODS);
  const address = canonical(end);
  if (familyOf(address) !== around.family) return [];
  return [around.pods.find((pod) => pod.address === address) ?? (await around.locate(address, address, true))];
}

/** It is empty where the node has no such ends in this family. */
async function betweenEnds(
  around: Surroundings,
  { name, from, to, protocol = 'tcp', port }: OwnFlow,
): Promise<Choices> {
  const [sources, targets] = await Promise.all([endsOf(around, from), endsOf(around, to)]);
  const flow = (source: End, target: End): Flow => ({
    kind: 'own',
    from: source,
    to: { ...target, name },
    protocol,
    port,
  });
  if (from === 'pod' && to === 'pod') {
    const other = around.remotePods[0] ?? sources[1];
    return other ? sources.filter((pod) => pod !== other).map((pod) => flow(pod, other)) : [];
  }
  return sources.flatMap((source) => targets.map((target) => flow(source, target)));
}

/** Returns a flow for each of the Service's ports, or `undefined` where the node keeps no names of Services. */
async function toService(
  facts: Facts,
  families: Surroundings[],
  own: OwnFlow,
  service: string,
): Promise<Choices[] | undefined> {
  const [proxy, { live }] = await Promise.all([facts.get(serviceProxy), facts.get(serviceRules)]);
  if (proxy.kind !== 'kube-proxy' || proxy.mode === 'ipvs') return undefined;
  const named = live?.ports.filter(({ name }) => name === service) ?? [];
  const ports = named.filter(
    ({ port, protocol }) => port === (own.port ?? port) && protocol === (own.protocol ?? protocol),
  );
  if (ports.length === 0) {
    const others = [...new Set(named.map(({ port, protocol }) => `${port}/${protocol}`))].join(', ');
    throw new Error(others ? `${service} has only ${others}` : `kube-proxy has no rule for a Service ${service}`);
  }
  const flows = ports.slice(0, MAX_SERVICE_PORTS).map(async ({ address, port, protocol }): Promise<Choices> => {
    const around = families.find(({ family }) => family === familyOf(address));
    if (!around || (protocol !== 'tcp' && protocol !== 'udp')) return [];
    const to: End = { name: own.name, address, observed: true, service: 'translated' };
    return (await endsOf(around, own.from)).map((from) => ({ kind: 'own', from, to, protocol, port }));
  });
  return Promise.all(flows);
}

/** Returns one of the operator's flows, or why it is left out. Rejects when it names a Service that the node lacks. */
export async function ownFlows(facts: Facts, families: Surroundings[], own: OwnFlow): Promise<Choices[] | string> {
  const service = serviceNameOf(own.to);
  const flows =
    service === undefined
      ? await Promise.all(families.map((around) => betweenEnds(around, own)))
      : await toService(facts, families, own, service);
  if (!flows) return "only kube-proxy's iptables and nftables rules tell a Service's name";
  return flows.flat().length > 0 ? flows : 'one of its ends is not here';
}
