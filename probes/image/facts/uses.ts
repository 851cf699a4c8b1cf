import { messageOf } from '../../errors.ts';
import { defineFact, type Facts } from '../../facts.ts';
import type { Host } from '../../host/host.ts';
import type { ImageConfig, Invocation } from '../../host/images/config.ts';
import type { ListedImage } from '../../host/images/source.ts';
import { identity } from '../../node/basics.ts';
import { cpuName } from '../../node/cpus.ts';
import { podName } from '../../node/pods/known.ts';
import { listedSandboxes, runtime, runtimeStatus } from '../../node/runtime.ts';
import { examine, type Image, type ImageFiles, type Purpose, type Use } from '../use.ts';
import { emulatorFor } from './emulation.ts';
import { cachedImages, imageSocket, listedImages, nameOf } from './images.ts';
import { type ContainerSpec, type Workload, workloads } from './workloads.ts';

// What a container exits with when runc or crun cannot run its program, and what env does.
const FAILED_START_CODES = [1, 126, 127, 128, 255];
// Such a failure is over at once. A reboot, too, ends containers with 255.
const FAILED_START_MS = 10_000;
const START_FAILED = /^(Create|Run)ContainerError$|^CrashLoopBackOff$/;
const NOT_PULLED = /ErrImage|ImagePullBackOff|InvalidImageName|ImageInspectError/;

export interface Uses {
  uses: Use[];
  /** Why some images could not be looked at. */
  failures: string[];
}

const setting = defineFact(async (_, facts) => ({
  runtime: (await facts.get(runtime)).name,
  cpu: cpuName((await facts.get(identity)).architecture),
}));

const imagesByName = defineFact(async (_, facts) => {
  const images = await facts.get(listedImages);
  return new Map(images.flatMap((it) => [it.id, ...it.tags, ...it.digests].map((name) => [name, it] as const)));
});

/** Short names are the runtime's to expand. */
async function find(host: Host, facts: Facts, name: string): Promise<ListedImage | undefined> {
  const images = await facts.get(imagesByName);
  return images.get(name) ?? images.get((await host.imageId(await facts.get(imageSocket), name)) ?? '');
}

async function describe(host: Host, facts: Facts, listed: ListedImage | undefined): Promise<Image | undefined> {
  const config = listed && (await host.imageConfig(await facts.get(imageSocket), listed.id));
  return config && { id: listed.id, name: nameOf(listed), config };
}

async function useOf(
  host: Host,
  facts: Facts,
  purpose: Omit<Purpose, 'runtime' | 'cpu'>,
  image: Image,
  invocation: Invocation | undefined,
): Promise<Use> {
  const socket = await facts.get(imageSocket);
  const files: ImageFiles = {
    account: (file, name) => host.imageAccount(socket, image.id, file, name),
    launch: (asked) => host.imageLaunch(socket, image.id, asked),
  };
  const use = await examine({ ...purpose, ...(await facts.get(setting)) }, image, invocation, files);
  return { ...use, emulator: await emulatorFor(use, files, facts) };
}

/** What the runtime will be asked to run, as far as the pod shows it. */
function invocationFor(spec: ContainerSpec, { invocation, hasEntrypoint }: ImageConfig): Invocation | undefined {
  const program = spec.program ?? (spec.hasArgs && !hasEntrypoint ? undefined : invocation.program);
  if (program === undefined || (spec.pathUnknown && !program.includes('/')) || spec.path?.includes('$('))
    return undefined;
  const { path = invocation.path, workingDir = invocation.workingDir, mountPaths } = spec;
  return { program, path, workingDir, mountPaths };
}

async function containerUse(
  host: Host,
  facts: Facts,
  { who, spec, latest, runtimeHandler, finished }: Workload,
): Promise<Use | undefined> {
  const running = latest?.state === 'running';
  if (!running && NOT_PULLED.test(spec?.waitingReason ?? '')) return undefined;
  const last = latest && (await find(host, facts, latest.imageRef));
  // The next attempt takes the image that the pod names now, which may not be that of the last.
  const listed = spec && !running && !finished ? await find(host, facts, spec.image) : last;
  const image = await describe(host, facts, listed);
  if (!image) return undefined;

  const attempt = listed === last ? latest : undefined;
  const details =
    attempt && (await host.containerDetails((await facts.get(runtime)).socket, attempt.id, attempt.state));
  // The runtime's list and the API server's were not taken at the same moment.
  const exitCode = attempt?.state === 'exited' ? details?.exitCode : undefined;
  const started = running || exitCode === 0 || (!latest && (spec?.running === true || spec?.lastExitCode === 0));
  const ranOn = (details?.ranMs ?? 0) > FAILED_START_MS;
  const invocation = details?.invocation ?? (spec && invocationFor(spec, image.config));
  const purpose = {
    role: 'container' as const,
    who,
    started,
    created: attempt !== undefined && spec?.waitingReason !== 'CreateContainerError',
    exitCode,
    unremarkable: exitCode !== undefined && (ranOn || !FAILED_START_CODES.includes(exitCode)),
    untried: exitCode === undefined && !START_FAILED.test(spec?.waitingReason ?? ''),
    finished,
    pod: spec,
    mountPaths: invocation?.mountPaths,
    runtimeHandler,
  };
  return useOf(host, facts, purpose, image, invocation);
}

async function sandboxUse(host: Host, facts: Facts): Promise<Use | undefined> {
  const named = (await facts.get(runtimeStatus)).sandboxImage;
  // containerd 2 does not name it, but pins it.
  const pinned = (await facts.get(listedImages)).filter((it) => it.pinned && /pause|sandbox/.test(nameOf(it)));
  const only = pinned.length === 1 ? pinned[0] : undefined;
  const image = await describe(host, facts, named === undefined ? only : await find(host, facts, named));
  const unremarkable = (await facts.get(listedSandboxes)).some(({ ready }) => ready);
  const purpose = { role: 'sandbox' as const, who: 'the sandbox of every new pod', unremarkable };
  return image && useOf(host, facts, purpose, image, image.config.invocation);
}

/** The images that this node's pods need, each as one container or the sandbox would start it. */
export const imageUses = defineFact(async (host, facts): Promise<Uses> => {
  const [{ all }] = await Promise.all([facts.get(workloads), facts.get(listedImages)]);
  const failures: string[] = [];
  const noting = (who: string, use: Promise<Use | undefined>): Promise<Use | undefined> =>
    use.catch((error: unknown) => void failures.push(`${who}: ${messageOf(error)}`));
  const uses = await Promise.all([
    noting('the sandbox image', sandboxUse(host, facts)),
    ...all.map((workload) => noting(workload.who, containerUse(host, facts, workload))),
  ]);
  return { uses: uses.filter((use) => use !== undefined), failures: failures.sort() };
});

/** A failed creation leaves no trace in the runtime, so any image without a container may be what a bare sandbox wants. */
export const suspects = defineFact(async (host, facts): Promise<Use[]> => {
  const { bare } = await facts.get(workloads);
  if (bare.length === 0) return [];
  const used = new Set((await facts.get(imageUses)).uses.map(({ image }) => image.id));
  const unused = (await facts.get(cachedImages)).filter(({ id }) => !used.has(id));
  const who = `pod ${bare.map(podName).sort().slice(0, 5).join(' or ')}`;
  return Promise.all(unused.map((image) => useOf(host, facts, { role: 'suspect', who }, image, undefined)));
});
