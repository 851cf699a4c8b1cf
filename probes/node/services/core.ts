import { canonical, familyOf, isAddress } from '../../address.ts';
import { defineFact, type Facts } from '../../facts.ts';
import { remoteApiServer } from '../addresses.ts';
import { dnsService, kubernetesService, type Service } from '../cluster.ts';
import { kubeletSettings } from '../kubelet/settings.ts';
import { byText } from '../../text.ts';
import { serviceRules } from './rules.ts';
import { API_SERVICE, type ServicePort } from './set.ts';

export type Origin = 'api' | 'rules' | 'environment' | 'kubelet';

export interface ServiceEndpoint {
  address: string;
  port: number;
  origin: Origin;
}

/** One port of the `kubernetes` or the cluster DNS Service. */
export interface ServiceAddress {
  /** `namespace/name`, or empty where no source tells. */
  name: string;
  address: string;
  port: number;
  protocol: 'tcp' | 'udp';
  /** Every source that names this address, the best first. The kubelet's alone may be no ClusterIP at all. */
  origins: Origin[];
  endpoints: ServiceEndpoint[];
  inRules: 'translated' | 'no-endpoints' | 'missing';
  /** The cluster's pod range, where kube-proxy's rule for this Service names it. */
  clusterCidr?: string;
}

type Claim = Pick<ServiceAddress, 'name' | 'address' | 'port' | 'protocol'> & {
  origin: Origin;
  endpoints?: ServiceEndpoint[];
};

const dnsServiceName = /^(kube-system\/(kube-dns|coredns|rke2-coredns-rke2-coredns)|openshift-dns\/dns-default)$/;

export function samePort(a: Pick<ServicePort, 'address' | 'port' | 'protocol'>, b: typeof a): boolean {
  return a.address === b.address && a.port === b.port && a.protocol === b.protocol;
}

type SliceEndpoint = Service['slices'][number]['endpoints'][number];

/** The endpoints, ready or not, behind one port of one of a Service's addresses. */
export function endpointsBehind(
  { ports, slices }: Service,
  { address, port, protocol }: Pick<ServicePort, 'address' | 'port' | 'protocol'>,
): (SliceEndpoint & { port: number })[] {
  const name = ports.find((it) => it.port === port && it.protocol === protocol)?.name;
  return slices.flatMap((slice) => {
    const target = slice.ports.find((it) => it.name === name && it.protocol === protocol)?.port;
    if (target === undefined) return [];
    return slice.endpoints
      .filter((endpoint) => isAddress(endpoint.address) && familyOf(endpoint.address) === familyOf(address))
      .map((endpoint) => ({ ...endpoint, address: canonical(endpoint.address), port: target }));
  });
}

function fromApi(service: Service | undefined, wanted: (port: number) => boolean): Claim[] {
  if (!service) return [];
  return service.clusterIps.map(canonical).flatMap((address) =>
    service.ports.flatMap(({ port, protocol }): Claim[] => {
      if (!wanted(port) || (protocol !== 'tcp' && protocol !== 'udp')) return [];
      const endpoints = endpointsBehind(service, { address, port, protocol })
        .filter(({ ready }) => ready)
        .map((it): ServiceEndpoint => ({ address: it.address, port: it.port, origin: 'api' }));
      return [{ name: `${service.namespace}/${service.name}`, address, port, protocol, origin: 'api', endpoints }];
    }),
  );
}

function fromRules(ports: ServicePort[]): Claim[] {
  return ports.flatMap(({ name = '', address, port, protocol }): Claim[] =>
    protocol === 'tcp' || protocol === 'udp' ? [{ name, address, port, protocol, origin: 'rules' }] : [],
  );
}

/** The best source of each family gives the addresses, and the other sources can only confirm them. */
function merge(claims: Claim[], ports: ServicePort[]): Promise<ServiceAddress[]> {
  const leads = claims.filter(
    (claim, index) =>
      claims.find(({ address }) => familyOf(address) === familyOf(claim.address))?.origin === claim.origin &&
      claims.findIndex((other) => samePort(claim, other)) === index,
  );
  const merged = leads.map(async (lead): Promise<ServiceAddress> => {
    const { name, address, port, protocol } = lead;
    const agreeing = claims.filter((claim) => samePort(claim, lead));
    const inRules = ports.find((it) => samePort(it, lead));
    const translated = async (): Promise<ServiceEndpoint[] | undefined> =>
      (await inRules?.endpoints())?.map((it) => ({ address: it.address, port: it.port ?? port, origin: 'rules' }));
    return {
      name: name || (agreeing.find((claim) => claim.name)?.name ?? ''),
      address,
      port,
      protocol,
      origins: [...new Set(agreeing.map(({ origin }) => origin))],
      endpoints: lead.endpoints ?? (await translated()) ?? [],
      inRules: inRules ? (inRules.hasEndpoints ? 'translated' : 'no-endpoints') : 'missing',
      clusterCidr: await inRules?.clusterCidr?.(),
    };
  });
  return Promise.all(merged);
}

async function portsInRules(facts: Facts): Promise<ServicePort[]> {
  return (await facts.get(serviceRules)).live?.ports ?? [];
}

/** The `kubernetes` Service. It needs no API server, and is empty when nothing names the Service. */
export const apiServerAddresses = defineFact(async (host, facts): Promise<ServiceAddress[]> => {
  const [service, ports, variable, server] = await Promise.all([
    facts.ifKnown(kubernetesService),
    portsInRules(facts),
    host.apiServiceAddress(),
    remoteApiServer(facts),
  ]);
  const fromEnvironment: Claim[] =
    variable && isAddress(variable.address)
      ? [
          {
            ...variable,
            address: canonical(variable.address),
            name: API_SERVICE,
            protocol: 'tcp',
            origin: 'environment',
          },
        ]
      : [];
  const named = fromApi(service, () => true);
  const known = [...named, ...fromEnvironment];
  const inRules = ports.filter((it) => it.name === API_SERVICE || known.some((claim) => samePort(claim, it)));
  const claims = [...named, ...fromRules(inRules), ...fromEnvironment];
  return (await merge(claims, ports)).map((it) => {
    if (it.inRules !== 'missing' || it.origins.includes('api')) return it;
    const endpoints = server.filter((to) => familyOf(to.address) === familyOf(it.address));
    return { ...it, endpoints: endpoints.map((to) => ({ ...to, origin: 'kubelet' })) };
  });
});

/** Port 53 of the cluster DNS Service, UDP first. Where nothing names such a Service, the kubelet's `clusterDNS`. */
export const clusterDnsAddresses = defineFact(async (_, facts): Promise<ServiceAddress[]> => {
  const [service, ports, kubelet] = await Promise.all([
    facts.ifKnown(dnsService),
    portsInRules(facts),
    facts.ifKnown(kubeletSettings),
  ]);
  const configured = (kubelet?.clusterDns.value ?? []).filter(isAddress).map(canonical);
  const named = fromApi(service, (port) => port === 53);
  const inRules = ports.filter(
    ({ name = '', address, port }) =>
      port === 53 &&
      (dnsServiceName.test(name) || configured.includes(address) || named.some((it) => it.address === address)),
  );
  const fromKubelet = configured.flatMap((address) =>
    (['udp', 'tcp'] as const).map((protocol): Claim => ({ name: '', address, port: 53, protocol, origin: 'kubelet' })),
  );
  const merged = await merge([...named, ...fromRules(inRules), ...fromKubelet], ports);
  return merged.sort((a, b) => byText(b.protocol, a.protocol));
});

/** Those of `clusterDnsAddresses` that pods are given. With GKE's Cloud DNS the Service exists, and no pod uses it. */
export const dnsServicesInUse = defineFact(async (_, facts): Promise<ServiceAddress[]> => {
  const [all, kubelet] = await Promise.all([facts.get(clusterDnsAddresses), facts.ifKnown(kubeletSettings)]);
  const isNamed = kubelet?.settingsKnown === true && kubelet.clusterDns.value.length > 0;
  return isNamed ? all.filter(({ origins }) => origins.includes('kubelet')) : all;
});
