import { memoized } from '../../memoized.ts';
import { type ImageSource, imageSource } from '../images/source.ts';
import { CycleCache } from '../io/cache.ts';
import type { Cycle } from '../source.ts';
import type { CriCall, CriConnection } from './grpc.ts';
import { type ContainerRun, lastWords } from './log.ts';
import * as cri from './objects.ts';

/** Each method asks the runtime at `socket`, and gives `undefined` for what has just been removed. */
export interface RuntimeSource extends ImageSource {
  runtimeVersion(socket: string): Promise<{ name: string; version: string }>;
  runtimeStatus(socket: string): Promise<cri.RuntimeStatus>;
  sandboxes(socket: string): Promise<cri.ListedSandbox[]>;
  /** Asked of the runtime once for each state of the sandbox. */
  sandboxNetwork(socket: string, id: string, ready: boolean): Promise<cri.SandboxNetwork | undefined>;
  containers(socket: string): Promise<cri.Container[]>;
  /** Asked of the runtime once for each state of the container. */
  containerDetails(socket: string, id: string, state: string): Promise<cri.ContainerDetails | undefined>;
  /** The errors at the end of a run's log file, with no secret. It needs no runtime. */
  lastWords(run: ContainerRun): Promise<string[] | undefined>;
}

function criCaller({ disk, signal }: Cycle): CriCall {
  const connect = memoized(async (socket: string): Promise<CriConnection> => {
    const found = await disk.locate(socket);
    if (!found) throw new Error(`the runtime's socket ${socket} is gone`);
    // Only a node with a runtime pays for loading HTTP/2 and protobuf.
    const { CriConnection } = await import('./grpc.ts');
    return new CriConnection(socket, found.real, signal);
  });
  return async (socket, method, request, schema) => (await connect(socket)).call(method, request, schema);
}

export function runtimeSource(): (cycle: Cycle) => RuntimeSource {
  const networks = new CycleCache<cri.SandboxNetwork | undefined>();
  const details = new CycleCache<cri.ContainerDetails | undefined>();
  const images = imageSource();
  return (cycle) => {
    networks.nextCycle();
    details.nextCycle();
    const call = criCaller(cycle);
    return {
      ...images(cycle, call),
      lastWords: (run) => lastWords(cycle.disk, run),
      runtimeVersion: (socket) => call(socket, 'Version', {}, cri.version),
      runtimeStatus: (socket) => call(socket, 'Status', { verbose: true }, cri.status),
      sandboxes: (socket) => call(socket, 'ListPodSandbox', {}, cri.sandboxList),
      sandboxNetwork: (socket, id, ready) =>
        networks.get(`${id} ${String(ready)}`, () => call(socket, 'PodSandboxStatus', { id }, cri.sandboxNetwork)),
      containers: (socket) => call(socket, 'ListContainers', {}, cri.containerList),
      containerDetails: (socket, id, state) =>
        details.get(`${id} ${state}`, () =>
          call(socket, 'ContainerStatus', { id, verbose: true }, cri.containerDetails),
        ),
    };
  };
}
