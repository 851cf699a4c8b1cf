import { basename, dirname, join } from 'node:path';
import { Absent } from '../../errors.ts';
import { memoized } from '../../memoized.ts';
import { callHost } from '../io/call.ts';
import { Unchanged } from '../io/unchanged.ts';
import type { Cycle } from '../source.ts';
import { type KernelSource, kernelSource } from './kernel.ts';
import { linkVersion } from './link-changes.ts';
import { type LinkSource, linkSource } from './links.ts';
import { rulesetVersion } from './netfilter/nf-tables.ts';
import { type NetfilterSource, netfilterSource } from './netfilter/source.ts';
import { diskWithProc, listNamespaces, type Namespace } from './namespaces.ts';
import { type RoutingSource, routingSource, routingVersion } from './routing.ts';
import { type SocketSource, socketSource } from './sockets.ts';

/** Everything that can be read in one network namespace: the node's, or any other. */
export interface NetworkSource extends KernelSource, LinkSource, NetfilterSource, RoutingSource, SocketSource {
  /** Changes with its routes, its routing rules and nftables. It needs the native module, and starts no child process. */
  networkVersion(): Promise<string>;
}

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
    networkVersion: async () => (await Promise.all([rulesetVersion(cycle), routingVersion(cycle)])).join(' '),
  };
}

export function networkSource(): (cycle: Cycle) => NetworkSource & NamespaceSource {
  const [netfilter, routing] = [netfilterSource(), routingSource()];
  const [links, versionOfLinks] = [new Unchanged(), linkVersion()];
  return (cycle) => {
    const own = open(cycle, netfilter, routing);
    let listed: Namespace[] = [];
    const other = memoized(async (path: string) => {
      const disk = path.startsWith('/proc/') ? await diskWithProc(cycle) : cycle.disk;
      // The last part is not resolved here, because only the kernel can follow a link in /proc/PID/ns.
      const [folder, entries] = await Promise.all([disk.locate(dirname(path)), disk.list(dirname(path))]);
      if (!folder || !entries?.some(({ name }) => name === basename(path)))
        throw new Absent(`the network namespace ${path} does not exist`);
      const pid = listed.find((it) => it.path === path)?.pid;
      const glimpse: Cycle['glimpse'] = async (file) =>
        pid === undefined ? undefined : (await diskWithProc(cycle)).text(`/proc/${pid}/${file}`);
      return open({ ...cycle, netns: join(folder.real, basename(path)), glimpse });
    });
    return {
      ...own,
      links: () => links.reading(versionOfLinks)('', () => own.links()),
      namespaces: async () => (listed = await listNamespaces(cycle)),
      inNamespace: async (netns, method, ...args) => callHost(await other(netns), method, args),
    };
  };
}
