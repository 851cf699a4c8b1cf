// Reads the API server's objects.
import * as z from 'zod';
import { canonical, isAddress } from '../../probes/address.ts';
import type { Endpoint, Node, Pod, Service } from './objects.ts';

const text = z.string().optional();
const list = <T>(item: z.ZodType<T>): z.ZodType<T[]> =>
  z
    .array(item)
    .nullish()
    .transform((items) => items ?? [])
    .default([]);
const labels = z.record(z.string(), z.string());
const protocol = z.string().toLowerCase().default('tcp');
const portOrName = z.union([z.number(), z.string()]).optional();
const addressesIn = (texts: (string | undefined)[]): string[] =>
  texts.flatMap((it) => (it !== undefined && isAddress(it) ? [canonical(it)] : []));
const metadata = z.object({
  name: z.string(),
  namespace: z.string().default(''),
  labels: labels.default({}),
  deletionTimestamp: text,
});

const readinessProbe = z.object({
  httpGet: z.object({ path: z.string().default('/'), port: portOrName }).optional(),
  tcpSocket: z.object({ port: portOrName }).optional(),
});
const container = z.object({
  name: z.string(),
  ports: list(z.object({ name: text, containerPort: z.number(), protocol })),
  readinessProbe: readinessProbe.optional(),
});
const state = z.object({ reason: text, exitCode: z.number().optional() }).optional();
const states = z.object({ waiting: state, terminated: state }).default({});
const containerStatus = z.object({ name: z.string(), ready: z.boolean(), state: states, lastState: states });
const wholePod = z.object({
  metadata,
  spec: z.object({
    nodeName: text,
    hostNetwork: z.boolean().default(false),
    containers: list(container),
    initContainers: list(container),
  }),
  status: z.object({
    phase: z.string().default('Pending'),
    reason: text,
    podIPs: list(z.object({ ip: z.string() })),
    conditions: list(z.object({ type: z.string(), status: z.string(), reason: text, message: text })),
    containerStatuses: list(containerStatus),
    initContainerStatuses: list(containerStatus),
  }),
});

function probeText({ httpGet, tcpSocket }: z.infer<typeof readinessProbe>): string {
  // A query can hold a token.
  if (httpGet) return ` (GET ${httpGet.path.replace(/\?.*/, '')} on port ${httpGet.port ?? ''})`;
  return tcpSocket ? ` (a connection to port ${tcpSocket.port ?? ''})` : '';
}

function whyUnready({ metadata, spec, status }: z.infer<typeof wholePod>): string | undefined {
  const condition = (name: string): (typeof status.conditions)[number] | undefined =>
    status.conditions.find(({ type }) => type === name);
  if (metadata.deletionTimestamp) return 'it is being deleted';
  if (condition('Ready')?.status === 'True') return undefined;
  if (['Succeeded', 'Failed'].includes(status.phase)) return `it has ended (${status.reason ?? status.phase})`;
  if (!spec.nodeName)
    return `it is on no node: ${condition('PodScheduled')?.message?.split('. ')[0] ?? 'it is not scheduled yet'}`;

  const stuck = [...status.initContainerStatuses, ...status.containerStatuses].find(({ ready }) => !ready);
  if (!stuck) return condition('Ready')?.message ?? `the kubelet of ${spec.nodeName} does not report it as ready`;
  const { waiting, terminated } = stuck.state;
  const exitCode = (terminated ?? stuck.lastState.terminated)?.exitCode;
  const exit = exitCode === undefined ? '' : `, and last ended with exit code ${exitCode}`;
  if (waiting ?? terminated)
    return `its container ${stuck.name} is in ${(waiting ?? terminated)?.reason ?? 'waiting'}${exit}`;
  const probe = spec.containers.find(({ name }) => name === stuck.name)?.readinessProbe;
  return probe
    ? `its container ${stuck.name} does not pass its readiness probe${probeText(probe)}`
    : `its container ${stuck.name} is still starting`;
}

function probePortOf({ spec, status }: z.infer<typeof wholePod>): number | undefined {
  const stuck = status.containerStatuses.find(({ ready }) => !ready);
  if (!stuck || (stuck.state.waiting ?? stuck.state.terminated)) return undefined;
  const { readinessProbe, ports = [] } = spec.containers.find(({ name }) => name === stuck.name) ?? {};
  const port = (readinessProbe?.httpGet ?? readinessProbe?.tcpSocket)?.port;
  return typeof port === 'string' ? ports.find(({ name }) => name === port)?.containerPort : port;
}

export const pod = wholePod.transform((whole): Pod => {
  const { metadata, spec, status } = whole;
  return {
    namespace: metadata.namespace,
    name: metadata.name,
    node: spec.nodeName,
    addresses: addressesIn(status.podIPs.map(({ ip }) => ip)),
    hostNetwork: spec.hostNetwork,
    labels: metadata.labels,
    ports: [...spec.containers, ...spec.initContainers]
      .flatMap(({ ports }) => ports)
      .map(({ containerPort, ...rest }) => ({ ...rest, port: containerPort })),
    idle: ['Succeeded', 'Failed'].includes(status.phase) || status.podIPs.length === 0,
    unready: whyUnready(whole),
    probePort: probePortOf(whole),
  };
});

/** With the ipMode Proxy, a load balancer calls the NodePort, and no node knows its address. */
const ingress = z
  .object({ ip: text, ipMode: text })
  .transform(({ ip, ipMode }) => (ipMode === 'Proxy' ? undefined : ip));

export const service = z
  .object({
    metadata,
    spec: z.object({
      type: text,
      clusterIPs: list(z.string()),
      externalIPs: list(z.string()),
      externalName: text,
      ports: list(
        z.object({ name: text, port: z.number(), protocol, targetPort: portOrName, nodePort: z.number().optional() }),
      ),
      selector: labels.optional(),
      internalTrafficPolicy: text,
      externalTrafficPolicy: text,
      publishNotReadyAddresses: z.boolean().optional(),
    }),
    status: z.object({ loadBalancer: z.object({ ingress: list(ingress) }).optional() }).optional(),
  })
  .transform(({ metadata: { namespace, name }, spec, status }): Service => ({
    namespace,
    name,
    clusterIps: addressesIn(spec.clusterIPs),
    outerIps: addressesIn([...(status?.loadBalancer?.ingress ?? []), ...spec.externalIPs]),
    externalName: spec.type === 'ExternalName' ? spec.externalName : undefined,
    ports: spec.ports,
    selector: Object.keys(spec.selector ?? {}).length > 0 ? spec.selector : undefined,
    localInside: spec.internalTrafficPolicy === 'Local',
    localOutside: spec.externalTrafficPolicy === 'Local',
    servesUnready: spec.publishNotReadyAddresses,
  }));

export const endpointSlice = z
  .object({
    ports: list(z.object({ name: text, port: z.number().optional() })),
    endpoints: list(
      z.object({
        addresses: list(z.string()),
        nodeName: text,
        targetRef: z.object({ kind: text, namespace: z.string().default(''), name: z.string() }).optional(),
        conditions: z
          .object({ ready: z.boolean(), serving: z.boolean(), terminating: z.boolean() })
          .partial()
          .default({}),
      }),
    ),
  })
  .transform(({ ports, endpoints }): Endpoint[] =>
    endpoints.flatMap(({ addresses, nodeName, targetRef, conditions: { ready = true, serving, terminating } }) => {
      const [address] = addressesIn(addresses);
      const state = ready ? 'ready' : serving && terminating ? 'ending' : 'unready';
      const pod = targetRef?.kind === 'Pod' ? targetRef : undefined;
      return ports.flatMap(({ name, port }): Endpoint[] =>
        address && port ? [{ address, port, portName: name || undefined, node: nodeName, pod, state }] : [],
      );
    }),
  );

export const node = z
  .object({ metadata, status: z.object({ addresses: list(z.object({ type: z.string(), address: z.string() })) }) })
  .transform(({ metadata, status }): Node => {
    const ofType = (wanted: string): string[] =>
      status.addresses.filter(({ type }) => type === wanted).map(({ address }) => address);
    return { name: metadata.name, addresses: addressesIn([...ofType('InternalIP'), ...ofType('ExternalIP')]) };
  });

export const namespaceLabels = z.object({ metadata }).transform(({ metadata }) => metadata.labels);

const selector = z.object({
  matchLabels: labels.default({}),
  matchExpressions: list(z.object({ key: z.string(), operator: z.string(), values: list(z.string()) })),
});
export type Selector = z.infer<typeof selector>;

const peers = list(
  z.object({
    podSelector: selector.optional(),
    namespaceSelector: selector.optional(),
    ipBlock: z.object({ cidr: z.string(), except: list(z.string()) }).optional(),
  }),
);
const policyPorts = list(z.object({ protocol, port: portOrName, endPort: z.number().optional() }));

export const networkPolicy = z
  .object({
    metadata,
    spec: z.object({
      podSelector: selector.default({ matchLabels: {}, matchExpressions: [] }),
      policyTypes: list(z.string()),
      ingress: list(
        z.object({ from: peers, ports: policyPorts }).transform(({ from, ports }) => ({ peers: from, ports })),
      ),
      egress: list(z.object({ to: peers, ports: policyPorts }).transform(({ to, ports }) => ({ peers: to, ports }))),
    }),
  })
  .transform(({ metadata: { namespace, name }, spec }) => ({ namespace, name, ...spec }));
export type NetworkPolicy = z.infer<typeof networkPolicy>;
