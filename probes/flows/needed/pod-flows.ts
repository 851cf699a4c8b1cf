import { addressAt, bitsOf, canonical, familyOf, isAddress, prefixOf } from '../../address.ts';
import type { Facts } from '../../facts.ts';
import { kubeletSettings } from '../../node/kubelet/settings.ts';
import { packetModel } from '../../node/packet-model.ts';
import { apiServerAddresses, clusterDnsAddresses, type ServiceAddress } from '../../node/services/core.ts';
import { serviceProxy } from '../../node/services/proxy.ts';
import type { OwnFlow } from '../../settings.ts';
import type { Choices, End, Flow, FlowKind } from '../flow.ts';
import { loopbackRedirects } from '../reachable-rules.ts';
import type { Surroundings } from '../surroundings.ts';

/** Stands for any port of a pod: unprivileged, and not one that a firewall is likely to single out. */
const ANY_PORT = 24680;
const MAX_PODS = 8;

type Target = Pick<Flow, 'to' | 'protocol' | 'port'>;

const fromPods = ({ pods }: Surroundings, kind: FlowKind, target: Target): Choices =>
  pods.slice(0, MAX_PODS).map((from) => ({ kind, from, ...target }));

const toPods = ({ pods }: Surroundings, kind: FlowKind, from: End): Choices =>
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

export async function serviceFlows(facts: Facts, around: Surroundings): Promise<Choices[]> {
  const proxy = await facts.get(serviceProxy);
  if (proxy.kind === 'replacement') return [];
  const ipvs = proxy.kind === 'kube-proxy' && proxy.mode === 'ipvs';
  const target = (name: string, { address, port, protocol, inRules }: ServiceAddress): Target => {
    const state = inRules === 'missing' ? 'missing' : ipvs ? 'ipvs' : 'translated';
    const service = around.local.has(address) && state !== 'ipvs' ? undefined : state;
    return { to: { name, address, observed: true, service }, protocol, port };
  };
  const services = (await facts.get(apiServerAddresses)).filter(({ address }) => familyOf(address) === around.family);
  const api = services.map((service) => target('the API server', service));
  // If no Service rule leads to the API server, trace the flow to its own address, because a rule may block that too.
  const [server] = services.some(({ inRules }) => inRules !== 'missing') ? [] : around.apiServers;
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
    ...(await dnsServers(facts, around)).map((it) =>
      fromPods(around, it.protocol === 'udp' ? 'dns' : 'dns-tcp', target('the cluster DNS', it)),
    ),
  ];
}

export async function podFlows(facts: Facts, around: Surroundings): Promise<Choices[]> {
  if (around.pods.length === 0) return [];
  const redirects = await loopbackRedirects(await facts.get(packetModel), around.family);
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
      const address = addressAt(dst, prefixOf(dst) < bitsOf(around.family) ? 1 : 0);
      const to = { name: 'a port that is redirected to loopback', address, observed: true };
      return fromPods(around, 'loopback', { to, protocol: protocol === 'udp' ? 'udp' : 'tcp', port: dport });
    }),
  ];
}

/** One of the operator's flows. Empty where the node has no such ends in this family. */
export async function ownFlow(around: Surroundings, { name, from, to, protocol, port }: OwnFlow): Promise<Choices> {
  const pods = around.pods.slice(0, MAX_PODS);
  const ends = async (end: string): Promise<End[]> => {
    if (end === 'node') return [around.node];
    if (end === 'pod') return pods;
    const address = canonical(end);
    if (familyOf(address) !== around.family) return [];
    return [around.pods.find((pod) => pod.address === address) ?? (await around.locate(address, address, true))];
  };
  const [sources, targets] = await Promise.all([ends(from), ends(to)]);
  const flow = (source: End, target: End): Flow => ({
    kind: 'own',
    from: source,
    to: { ...target, name },
    protocol,
    port,
  });
  if (from === 'pod' && to === 'pod') {
    const other = around.remotePods[0] ?? pods[1];
    return other ? pods.filter((pod) => pod !== other).map((pod) => flow(pod, other)) : [];
  }
  return sources.flatMap((source) => targets.map((target) => flow(source, target)));
}
