import { basename, dirname, join } from 'node:path';
import { Absent } from '../../errors.ts';
import { memoized } from '../../memoized.ts';
import { callHost } from '../io/call.ts';
import type { Cycle } from '../source.ts';
import { type KernelSource, kernelSource } from './kernel.ts';
import { type LinkSource, linkSource } from './links.ts';
import { type NetfilterSource, netfilterSource } from './netfilter/source.ts';
import { diskWithProc, listNamespaces, type Namespace } from './namespaces.ts';
import { type RoutingSource, routingSource } from './routing.ts';
import { type SocketSource, socketSource } from './sockets.ts';

/** Everything that can be read in one network namespace: the node's, or any other. */
export type NetworkSource = KernelSource & LinkSource & NetfilterSource & RoutingSource & SocketSource;

export interface NamespaceSource {
  /** Every other network namespace that has a process or a name on the node. It starts no child process. */
  namespaces(): Promise<Namespace[]>;
  /** Calls a method of `NetworkSource` in the namespace whose file is `netns`. Use it through `namespaceOf`. */
  inNamespace(netns: string, method: string, ...args: unknown[]): Promise<unknown>;
}

function open(cycle: Cycle, netfilter = netfilterSource(), routing = routingSource()): NetworkSource {
  return {
    ...kernelSource(cycle),
    ...linkSource(cycle),
    ...netfilter(cycle),
    ...routing(cycle),
    ...socketSource(cycle),
  };
}

export function networkSource(): (cycle: Cycle) => NetworkSource & NamespaceSource {
  const [netfilter, routing] = [netfilterSource(), routingSource()];
  return (cycle) => {
    const other = memoized(async (path: string) => {
      const disk = path.startsWith('/proc/') ? await diskWithProc(cycle) : cycle.disk;
      // The last part is not resolved here, because only the kernel can follow a link in /proc/PID/ns.
      const [folder, entries] = await Promise.all([disk.locate(dirname(path)), disk.list(dirname(path))]);
      if (!folder || !entries?.some(({ name }) => name === basename(path)))
        throw new Absent(`the network namespace ${path} does not exist`);
      return open({ ...cycle, netns: join(folder.real, basename(path)) });
    });
    return {
      ...open(cycle, netfilter, routing),
      namespaces: () => listNamespaces(cycle),
      inNamespace: async (netns, method, ...args) => callHost(await other(netns), method, args),
    };
  };
}
