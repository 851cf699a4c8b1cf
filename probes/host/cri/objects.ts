import * as z from 'zod';
import { type Invocation, invocationOf } from '../images/config.ts';

// The runtime's answers, cut down to the fields that checks use. Verbose ones hold registry passwords and environments.

const text = z
  .string()
  .nullish()
  .transform((value) => value || undefined);
const milliseconds = z.number().transform((nanoseconds) => Math.round(nanoseconds / 1e6));

/** A value of a verbose answer's `info`. */
export const embeddedJson = <T>(schema: z.ZodType<T>): z.ZodType<T> =>
  z
    .string()
    .transform((json): unknown => JSON.parse(json))
    .pipe(schema);

export const version = z
  .object({ runtimeName: z.string().min(1), runtimeVersion: z.string() })
  .transform(({ runtimeName, runtimeVersion }) => ({ name: runtimeName, version: runtimeVersion.replace(/^v/, '') }));

const cniSettings = z
  .object({
    confDir: text,
    binDir: text,
    binDirs: z.array(z.string()).nullish(),
    confTemplate: text,
    maxConfNum: z.number().optional(),
    useInternalLoopback: z.boolean().default(false),
  })
  .transform(({ binDir, binDirs, ...rest }) => ({ ...rest, binDirs: binDir ? [binDir] : (binDirs ?? []) }));

export const status = z
  .object({
    status: z.object({
      conditions: z.array(z.object({ type: z.string(), status: z.boolean(), reason: z.string(), message: z.string() })),
    }),
    info: z.object({
      config: embeddedJson(z.object({ cni: cniSettings.optional(), sandboxImage: text })).optional(),
      lastCNILoadStatus: text,
    }),
  })
  .transform(({ status, info }) => ({
    conditions: status.conditions,
    /** Only containerd tells. */
    cni: info.config?.cni,
    /** Only containerd tells: `OK`, or the real error. */
    lastCniLoadStatus: info.lastCNILoadStatus,
    sandboxImage: info.config?.sandboxImage,
  }));
export type RuntimeStatus = z.infer<typeof status>;

const SANDBOX_READY = 0;
const sandbox = z
  .object({
    id: z.string(),
    pod: z.object({ name: z.string(), namespace: z.string(), uid: z.string() }),
    state: z.number(),
    createdAt: milliseconds,
    runtimeHandler: text,
  })
  .transform(({ pod, state, ...rest }) => ({ ...rest, ...pod, ready: state === SANDBOX_READY }));
export type ListedSandbox = z.infer<typeof sandbox>;
export const sandboxList = z.object({ items: z.array(sandbox) }).transform(({ items }) => items);

const NODE_NAMESPACE = 2;
const address = z.object({ ip: z.string() });
export const sandboxNetwork = z
  .object({
    status: z
      .object({
        network: address.extend({ additionalIps: z.array(address) }).nullable(),
        linux: z
          .object({ namespaces: z.object({ options: z.object({ network: z.number() }).nullable() }).nullable() })
          .nullable(),
      })
      .nullable(),
  })
  .transform(({ status }) => {
    if (!status) return undefined;
    const addresses = status.network ? [status.network, ...status.network.additionalIps] : [];
    return {
      hostNetwork: status.linux?.namespaces?.options?.network === NODE_NAMESPACE,
      ips: addresses.map(({ ip }) => ip).filter(Boolean),
    };
  });
export type SandboxNetwork = NonNullable<z.infer<typeof sandboxNetwork>>;

const containerStates = ['created', 'running', 'exited', 'unknown'] as const;
const container = z
  .object({
    id: z.string(),
    sandboxId: z.string(),
    metadata: z.object({ name: z.string(), attempt: z.number().optional() }),
    imageRef: z.string(),
    imageId: text,
    state: z.number(),
    createdAt: milliseconds,
  })
  .transform(({ metadata, imageRef, imageId, state, ...rest }) => ({
    ...rest,
    name: metadata.name,
    /** How many runs of it came before. Older snapshots lack it. */
    attempt: metadata.attempt,
    /** The image's id or digest. */
    imageRef: imageId ?? imageRef,
    state: containerStates[state] ?? 'unknown',
  }));
export type Container = z.infer<typeof container>;
export const containerList = z.object({ containers: z.array(container) }).transform(({ containers }) => containers);

export interface ContainerDetails {
  exitCode: number;
  /** For how long it ran, once it has ended. */
  ranMs: number;
  /** As the runtime worked it out from the pod and the image. cri-dockerd does not tell. */
  invocation: Invocation | undefined;
}

const words = z.array(z.string()).nullish();
const runtimeSpec = z
  .object({
    process: z.object({ args: words, env: words, cwd: text }).nullish(),
    mounts: z.array(z.object({ destination: z.string() })).nullish(),
  })
  .transform(({ process, mounts }): Invocation => {
    const mountPaths = (mounts ?? []).map(({ destination }) => destination);
    return { ...invocationOf(process?.args, process?.env, process?.cwd), mountPaths };
  });
const exit = z
  .object({ exitCode: z.number(), startedAt: milliseconds, finishedAt: milliseconds })
  .transform(({ exitCode, startedAt, finishedAt }) => ({
    exitCode,
    // A start that the runtime itself failed has an end and no beginning.
    ranMs: startedAt > 0 ? Math.max(0, finishedAt - startedAt) : 0,
  }));
export const containerDetails = z
  .object({
    status: exit.nullable(),
    info: z.object({ info: embeddedJson(z.object({ runtimeSpec: runtimeSpec.nullish() })).optional() }),
  })
  .transform(({ status, info }): ContainerDetails | undefined =>
    status ? { ...status, invocation: info.info?.runtimeSpec ?? undefined } : undefined,
  );
