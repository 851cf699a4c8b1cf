import { Absent } from '../errors.ts';
import { defineFact } from '../facts.ts';
import type { ListedSandbox, SandboxNetwork } from '../host/cri/objects.ts';
import { distributions } from './distributions.ts';
import { distribution, kubeletPresence } from './installation.ts';
import { kubeletSettings } from './kubelet/settings.ts';

export interface Runtime {
  /** `containerd`, `cri-o`, or `docker` for cri-dockerd. */
  name: string;
  version: string;
  socket: string;
}

/** The kubelet's runtime. `Absent` when it has no socket, and an error when it has one and does not answer. */
export const runtime = defineFact(async (host, facts): Promise<Runtime> => {
  await facts.get(kubeletPresence);
  if (facts.settings.withoutRuntime) throw new Absent('nodenet was told to leave the container runtime alone');
  // Another runtime than the one that the kubelet names knows nothing of its pods.
  const named = (await facts.ifKnown(kubeletSettings))?.runtimeSocket;
  const usual = [await facts.get(distribution), ...distributions].flatMap(({ runtimeSockets }) => runtimeSockets);
  const failures: unknown[] = [];
  for (const socket of named === undefined ? new Set(usual) : [named]) {
    if (!(await host.status(socket))) continue;
    try {
      return { ...(await host.runtimeVersion(socket)), socket };
    } catch (error) {
      // Docker's own containerd sits at the usual path, and serves no CRI.
      failures.push(error);
    }
  }
  if (failures.length > 0) throw failures[0];
  throw new Absent(`no container runtime was found${named === undefined ? '' : ` at ${named}`}`);
});

export const runtimeStatus = defineFact(async (host, facts) => host.runtimeStatus((await facts.get(runtime)).socket));

/** Every sandbox, stopped ones too, without its network. */
export const listedSandboxes = defineFact(async (host, facts) => host.sandboxes((await facts.get(runtime)).socket));

export type Sandbox = ListedSandbox & SandboxNetwork;

/** Every sandbox, stopped ones too. */
export const sandboxes = defineFact(async (host, facts): Promise<Sandbox[]> => {
  const { socket } = await facts.get(runtime);
  const described = (await facts.get(listedSandboxes)).map(async (sandbox) => {
    const network = await host.sandboxNetwork(socket, sandbox.id, sandbox.ready);
    return network ? [{ ...sandbox, ...network }] : [];
  });
  return (await Promise.all(described)).flat();
});

/** Every container, exited ones too. */
export const containers = defineFact(async (host, facts) => host.containers((await facts.get(runtime)).socket));
