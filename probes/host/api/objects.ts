import * as z from 'zod';
import { programOf } from '../images/config.ts';
import { redact } from '../redact.ts';

// The API server's objects, cut down to the fields that checks use.

const text = z.string().optional();
const time = z
  .string()
  .nullish()
  .transform((value) => (value ? Date.parse(value) : undefined));
const list = <T>(item: z.ZodType<T>): z.ZodDefault<z.ZodType<T[]>> =>
  z
    .array(item)
    .nullish()
    .transform((items) => items ?? [])
    .default([]);
const protocol = z
  .string()
  .default('TCP')
  .transform((name) => name.toLowerCase());
const strings = z.record(z.string(), z.string()).default({});

const metadata = z.object({
  name: z.string(),
  namespace: z.string().default(''),
  uid: z.string().default(''),
  creationTimestamp: time,
  deletionTimestamp: time,
  labels: strings,
  annotations: strings,
});

function only(entries: Record<string, string>, keys: RegExp): Record<string, string> {
  return Object.fromEntries(Object.entries(entries).filter(([key]) => keys.test(key)));
}

// Of flannel's backend-data only the MAC address is kept: other backends put keys there.
const vtepMac = (backendData: string | undefined): string | undefined =>
  /"VtepMAC":\s*"((?:[0-9a-f]{2}:){5}[0-9a-f]{2})"/i.exec(backendData ?? '')?.[1]?.toLowerCase();

const networkAnnotations =
  /^(projectcalico\.org\/IPv[46]\w*Addr(ess)?|flannel\.alpha\.coreos\.com\/(backend-type|public-ip(v6)?(-overwrite)?))$/;

export const apiNode = z
  .object({
    metadata,
    spec: z.object({ podCIDRs: list(z.string()) }).prefault({}),
    status: z
      .object({
        addresses: list(z.object({ type: z.string(), address: z.string() })),
        conditions: list(z.object({ type: z.string(), status: z.string(), lastTransitionTime: time })),
        daemonEndpoints: z.object({ kubeletEndpoint: z.object({ Port: z.number() }).optional() }).optional(),
        nodeInfo: z.object({ kubeletVersion: text, containerRuntimeVersion: text, operatingSystem: text }).optional(),
      })
      .prefault({}),
  })
  .transform(({ metadata, spec, status }) => {
    const ready = status.conditions.find(({ type }) => type === 'Ready');
    const addresses = (kind: string): string[] =>
      status.addresses.filter(({ type }) => type === kind).map(({ address }) => address);
    return {
      name: metadata.name,
      createdAt: metadata.creationTimestamp,
      internalIps: addresses('InternalIP'),
      externalIps: addresses('ExternalIP'),
      podCidrs: spec.podCIDRs,
      kubeletPort: status.daemonEndpoints?.kubeletEndpoint?.Port,
      ready: ready?.status === 'True',
      readyChangedAt: ready?.lastTransitionTime,
      annotations: only(metadata.annotations, networkAnnotations),
      vtepMacs: {
        ipv4: vtepMac(metadata.annotations['flannel.alpha.coreos.com/backend-data']),
        ipv6: vtepMac(metadata.annotations['flannel.alpha.coreos.com/backend-v6-data']),
      },
      ...status.nodeInfo,
    };
  });
export type ApiNode = z.infer<typeof apiNode>;

const security = z
  .object({
    runAsUser: z.number().optional(),
    runAsGroup: z.number().optional(),
    runAsNonRoot: z.boolean().optional(),
  })
  .default({});

const container = z.object({
  name: z.string(),
  image: z.string().default(''),
  command: list(z.string()),
  args: list(z.string()),
  workingDir: text,
  env: list(z.object({ name: z.string(), value: text })),
  envFrom: list(z.unknown()),
  securityContext: security,
  volumeMounts: list(z.object({ mountPath: z.string() })),
  ports: list(
    z.object({ name: text, containerPort: z.number(), hostPort: z.number().optional(), hostIP: text, protocol }),
  ),
});

const state = z.object({ reason: text, message: text, exitCode: z.number().optional() }).optional();
const states = z.object({ running: state, waiting: state, terminated: state }).default({});
const containerStatus = z.object({
  name: z.string(),
  ready: z.boolean().default(false),
  restartCount: z.number().default(0),
  state: states,
  lastState: states,
});

// The pull errors of containerd, CRI-O and Docker. The rest of the message can hold a signed URL.
const noPlatform =
  /no match for platform in manifest|no image found in (image index|manifest list) for architecture|no matching manifest for/;

// Any other message may be the container's own, or a registry's.
const refusedStart = /^(CreateContainer(Config)?Error|RunContainerError|StartError|ContainerCannotRun)$/;

/** Why the kubelet or the runtime could not create or start a container that does not run. */
function refusalOf(seen: z.infer<typeof containerStatus> | undefined): { reason: string; message: string } | undefined {
  const { waiting, terminated, running } = seen?.state ?? {};
  const { reason = '', message } =
    [waiting, terminated ?? seen?.lastState.terminated].find((it) => refusedStart.test(it?.reason ?? '')) ?? {};
  return running || !message ? undefined : { reason, message: redact(message) };
}

export const apiPod = z
  .object({
    metadata: metadata.extend({ ownerReferences: list(z.object({ kind: z.string() })) }),
    spec: z.object({
      hostNetwork: z.boolean().default(false),
      dnsPolicy: z.string().default('ClusterFirst'),
      runtimeClassName: text,
      securityContext: security,
      initContainers: list(container),
      containers: list(container),
    }),
    status: z
      .object({
        phase: z.string().default('Pending'),
        startTime: time,
        podIPs: list(z.object({ ip: z.string() })),
        initContainerStatuses: list(containerStatus),
        containerStatuses: list(containerStatus),
      })
      .prefault({}),
  })
  .transform(({ metadata, spec, status }) => ({
    namespace: metadata.namespace,
    name: metadata.name,
    uid: metadata.uid,
    /** For the mirror of a static pod: the uid by which the runtime knows it. */
    staticUid: metadata.annotations['kubernetes.io/config.mirror'],
    labels: only(metadata.labels, /^(k8s-app|app|app\.kubernetes\.io\/name)$/),
    createdAt: metadata.creationTimestamp,
    ...(metadata.ownerReferences.some(({ kind }) => kind === 'DaemonSet') && { ofDaemonSet: true }),
    startedAt: status.startTime,
    deleting: metadata.deletionTimestamp !== undefined,
    phase: status.phase,
    hostNetwork: spec.hostNetwork,
    dnsPolicy: spec.dnsPolicy,
    runtimeClass: spec.runtimeClassName,
    ips: status.podIPs.map(({ ip }) => ip),
    containers: [...spec.initContainers, ...spec.containers].map((it) => {
      const seen = [...status.initContainerStatuses, ...status.containerStatuses].find(({ name }) => name === it.name);
      const path = it.env.findLast(({ name }) => name === 'PATH');
      return {
        name: it.name,
        init: spec.initContainers.includes(it),
        image: it.image,
        /** The first word of `command`. No argument is kept. */
        program: programOf(it.command),
        /** Where the image has no entrypoint, `args` names the program. */
        hasArgs: it.args.length > 0,
        workingDir: it.workingDir,
        path: path?.value,
        /** PATH may come from a ConfigMap or Secret, which the agent does not read. */
        pathUnknown: path ? path.value === undefined : it.envFrom.length > 0,
        ...spec.securityContext,
        ...it.securityContext,
        mountPaths: it.volumeMounts.map(({ mountPath }) => mountPath),
        ports: it.ports,
        ready: seen?.ready ?? false,
        restarts: seen?.restartCount ?? 0,
        running: seen?.state.running !== undefined,
        waitingReason: seen?.state.waiting?.reason,
        /** The runtime's words, when the image's index has nothing for this node. */
        noPlatform: noPlatform.exec(seen?.state.waiting?.message ?? '')?.[0],
        refusal: refusalOf(seen),
        lastExitCode: (seen?.state.terminated ?? seen?.lastState.terminated)?.exitCode,
      };
    }),
  }));
export type ApiPod = z.infer<typeof apiPod>;

export const apiEvent = z
  .object({
    metadata,
    involvedObject: z.object({ uid: text }),
    message: z.string().default(''),
    lastTimestamp: time,
  })
  .transform(({ metadata, involvedObject, message, lastTimestamp }) => ({
    uid: involvedObject.uid,
    at: lastTimestamp ?? metadata.creationTimestamp ?? 0,
    message: redact(message),
  }));
export type ApiEvent = z.infer<typeof apiEvent>;

export const apiService = z
  .object({
    metadata,
    spec: z.object({
      clusterIPs: list(z.string()),
      ports: list(z.object({ name: z.string().default(''), port: z.number(), protocol })),
      internalTrafficPolicy: text,
    }),
  })
  .transform(({ metadata, spec }) => ({
    namespace: metadata.namespace,
    name: metadata.name,
    clusterIps: spec.clusterIPs.filter((ip) => ip !== 'None'),
    ports: spec.ports,
    localOnly: spec.internalTrafficPolicy === 'Local',
  }));
export type ApiService = z.infer<typeof apiService>;

export const apiEndpointSlice = z
  .object({
    metadata,
    ports: list(z.object({ name: z.string().default(''), port: z.number().optional(), protocol })),
    endpoints: list(
      z.object({
        addresses: list(z.string()),
        nodeName: text,
        conditions: z.object({ ready: z.boolean().default(true) }).prefault({}),
        hints: z.unknown().optional(),
      }),
    ),
  })
  .transform(({ metadata, ports, endpoints }) => ({
    changedAt: time.parse(metadata.annotations['endpoints.kubernetes.io/last-change-trigger-time']),
    ports,
    endpoints: endpoints.flatMap(({ addresses: [address], nodeName, conditions, hints }) =>
      address === undefined ? [] : [{ address, nodeName, ready: conditions.ready, hinted: hints !== undefined }],
    ),
  }));
export type ApiEndpointSlice = z.infer<typeof apiEndpointSlice>;
