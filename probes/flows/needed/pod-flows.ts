import { canonical, exampleIn, familyOf, isAddress, isLoopback } from '../../address.ts';
import type { Facts } from '../../facts.ts';
import { kubeletSettings } from '../../node/kubelet/settings.ts';
import { packetModel } from '../../node/packet-model.ts';
import { apiServerAddresses, clusterDnsAddresses, type ServiceAddress } from '../../node/services/core.ts';
import { ipvsUse, serviceProxy } from '../../node/services/proxy.ts';
import { serviceRules } from '../../node/services/rules.ts';
import type { Endpoint } from '../../packet/packet.ts';
import { ANY_PORT, type Choices, type End, type Flow, type FlowKind } from '../flow.ts';
import { redirectsTo } from '../reachable-rules.ts';
import type { Surroundings } from '../surroundings.ts';

export const MAX_PODS = 8;

export type Target = Pick<Flow, 'to' | 'protocol' | 'port'>;

export const fromPods = ({ pods }: Surroundings, kind: FlowKind, target: Target): Choices =>
  pods.slice(0, MAX_PODS).map((from) => ({ kind, from, ...target }));

export const toPods = ({ pods }: Surroundings, kind: FlowKind, from: End): Choices =>
  pods
    .slice(0, MAX_PODS)
    .map((to) => ({ kind, from, to: { ...to, name: 'a pod here' }, protocol: 'tcp', port: ANY_PORT }));

/** The kubelet's `clusterDNS`, which need not be a Service: NodeLocal DNS has an address of the node's own. */
async function dnsServers(facts: Facts, around: Surroundings): Promise<ServiceAddress[]> {
  const [services, kubelet] = await Promise.all([facts.get(clusterDnsAddresses), facts.get(kubeletSettings)]);
  const named = kubelet.clusterDns.value.filter(isAddress).map(canonical);
  const addresses = kubelet.settingsKnown ? named : services.map(({ address }) => address);
  return [...new Set(addresses)]
    .filter((address) => familyOf(address) === around.family)
    .flatMap((address): ServiceAddress[] => {
      const ports = services.filter((it) => it.address === address);
      if (ports.length > 0) return ports;
      return [
        { name: '', address, port: 53, protocol: 'udp', origins: ['kubelet'], endpoints: [], inRules: 'missing' },
      ];
    });
}

export function stateOf(inRules: ServiceAddress['inRules'], ipvs: 'ipvs' | 'opaque' | undefined): End['service'] {
  if (ipvs === 'ipvs') return ipvs;
  return inRules === 'missing' ? inRules : (ipvs ?? 'translated');
}

/** Under IPVS the node's own requests need a masquerade, which the way to an API server on this node does not show. */
async function toFarService(facts: Facts, { node, local, pods, family }: Surroundings): Promise<Choices[]> {
  const isFar = ({ address }: Endpoint): boolean => !local.has(address) && !pods.some((pod) => pod.address === address);
  for (const it of (await facts.get(serviceRules)).live?.ports ?? []) {
    const { address, protocol, port } = it;
    if (protocol !== 'tcp' || familyOf(address) !== family || !(await it.endpoints()).some(isFar)) continue;
    const to: End = { name: 'a Service', address, observed: true, service: 'ipvs' };
    return [[{ kind: 'node-service', from: node, to, protocol, port }]];
  }
  return [];
}

export async function serviceFlows(facts: Facts, around: Surroundings): Promise<Choices[]> {
  const proxy = await facts.get(serviceProxy);
  if (proxy.kind === 'replacement') return [];
  const ipvs = await facts.get(ipvsUse);
  const services = (await facts.get(apiServerAddresses)).filter(({ address }) => familyOf(address) === around.family);
  const hasRules = services.some(({ inRules }) => inRules !== 'missing');
  const target = (name: string, { address, port, protocol, inRules, origins }: ServiceAddress): Target => {
    // The kubelet may name a resolver that is no Service, as with GKE's Cloud DNS.
    if (hasRules && inRules === 'missing' && origins[0] === 'kubelet')
      return { to: { name, address, observed: true }, protocol, port };
    const state = stateOf(inRules, ipvs);
    const service = around.local.has(address) && state !== ipvs ? undefined : state;
    return { to: { name, address, observed: true, service }, protocol, port };
  };
  const api = services.map((service) => target('the API server', service));
  // If no Service rule leads to the API server, trace the flow to its own address, because a rule may block that too.
  const [server] = hasRules ? [] : around.apiServers;
  const direct: Target[] = server
    ? [
        {
          to: await around.locate('the API server', server.address, server.observed),
          protocol: 'tcp',
          port: server.port,
        },
      ]
    : [];
  return [
    ...[...api, ...direct].map((it) => fromPods(around, 'pod-api', it)),
    ...api.map((it): Choices => [{ kind: 'node-api', from: around.node, ...it }]),
    ...(ipvs === 'ipvs' && around.apiServers.every(({ address }) => around.local.has(address))
      ? await toFarService(facts, around)
      : []),
    ...(await dnsServers(facts, around)).map((it) =>
      fromPods(around, it.protocol === 'udp' ? 'dns' : 'dns-tcp', target('the cluster DNS', it)),
    ),
  ];
}

export async function podFlows(facts: Facts, around: Surroundings): Promise<Choices[]> {
  if (around.pods.length === 0) return [];
  const redirects = await redirectsTo(await facts.get(packetModel), around.family, isLoopback);
  return [
    toPods(around, 'probe', around.node),
    ...around.remotePods.flatMap((remote) => [
      fromPods(around, 'to-remote-pod', {
        to: { ...remote, name: `a ${remote.name}` },
        protocol: 'tcp',
        port: ANY_PORT,
      }),
      toPods(around, 'from-remote-pod', remote),
    ]),
    ...redirects.map(({ dst = around.node.address, protocol, dport = ANY_PORT }) => {
      const address = exampleIn(dst);
      const to = { name: 'a port that is redirected to loopback', address, observed: true };
      return fromPods(around, 'loopback', { to, protocol: protocol === 'udp' ? 'udp' : 'tcp', port: dport });
    }),
  ];
}
