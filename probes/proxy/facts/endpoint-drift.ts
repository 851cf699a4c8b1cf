import { withPort } from '../../address.ts';
import { Absent } from '../../errors.ts';
import { defineFact } from '../../facts.ts';
import type { Evidence } from '../../finding.ts';
import { dnsService, kubernetesService, nodeName, type Service } from '../../node/cluster.ts';
import { endpointsBehind, samePort } from '../../node/services/core.ts';
import { serviceRules } from '../../node/services/rules.ts';
import type { ServicePort } from '../../node/services/set.ts';

/** How the rules for one port of a Service differ from its EndpointSlices. */
export interface PortDrift {
  /** `10.96.0.10:53/udp` */
  target: string;
  rule: Evidence;
  inRules: string[];
  ready: string[];
  /** In the rules, though they should take no traffic. */
  gone: string[];
  /** Ready, and not in the rules. */
  lacking: string[];
}

export interface Drift {
  service: string;
  /** When its endpoints last changed, where the API server tells. */
  changedAt: number;
  ports: PortDrift[];
}

async function driftOf(service: Service, port: ServicePort, node: string): Promise<PortDrift[]> {
  const all = endpointsBehind(service, port).filter(({ nodeName }) => !service.localOnly || nodeName === node);
  const names = (list: { address: string; port?: number }[]): string[] =>
    [...new Set(list.map((it) => withPort(it.address, it.port ?? port.port)))].sort();
  const ready = names(all.filter((endpoint) => endpoint.ready));
  // With none ready, kube-proxy falls back on those that are shutting down.
  const allowed = ready.length > 0 ? ready : names(all);
  const inRules = names(await port.endpoints());
  const gone = inRules.filter((endpoint) => !allowed.includes(endpoint));
  // Topology hints let it pick some of the ready ones, but never none.
  const picks = inRules.length > 0 && all.some(({ hinted }) => hinted);
  const lacking = picks ? [] : ready.filter((endpoint) => !inRules.includes(endpoint));
  const target = `${withPort(port.address, port.port)}/${port.protocol}`;
  return gone.length + lacking.length > 0 ? [{ target, rule: port.evidence, inRules, ready, gone, lacking }] : [];
}

/** The `kubernetes` and DNS Services stand as a sample for all. `Absent` without the API server's credentials. */
export const endpointDrift = defineFact(async (host, facts): Promise<Drift[]> => {
  const { live } = await facts.get(serviceRules);
  const node = await facts.get(nodeName);
  async function compare(service: Service): Promise<PortDrift[]> {
    const declared = service.clusterIps.flatMap((address) => service.ports.map((port) => ({ ...port, address })));
    const ports = declared.flatMap((wanted) => live?.ports.find((port) => samePort(port, wanted)) ?? []);
    return (await Promise.all(ports.map((port) => driftOf(service, port, node)))).flat();
  }
  async function confirmed(service: Service | undefined): Promise<Drift[]> {
    if (!service || (await compare(service)).length === 0) return [];
    const slices = await host.apiEndpoints(service.namespace, service.name, true);
    const ports = await compare({ ...service, slices });
    const changedAt = Math.max(0, ...slices.map((slice) => slice.changedAt ?? 0));
    return ports.length > 0 ? [{ service: `${service.namespace}/${service.name}`, changedAt, ports }] : [];
  }
  const api = await facts.get(kubernetesService);
  const dns = await facts.get(dnsService).catch((error: unknown) => {
    if (error instanceof Absent) return undefined;
    throw error;
  });
  return (await Promise.all([api, dns].map(confirmed))).flat();
});
