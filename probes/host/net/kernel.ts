import type { Cycle } from '../source.ts';
import { readProc } from './run.ts';

/** Each method gives `undefined` for what this kernel does not offer. */
export interface KernelSource {
  /** Named by its path below /proc/sys, because an interface's name may hold a dot: `net/ipv4/ip_forward`. */
  sysctl(path: string): Promise<string | undefined>;
  /** A table of counters, named by its path below /proc/net: `stat/nf_conntrack`. */
  networkStatistics(path: string): Promise<string | undefined>;
}

export function kernelSource(cycle: Cycle): KernelSource {
  // Every mount of /proc shows the reader's own network namespace, so the host root need not have one.
  async function proc(path: string): Promise<string | undefined> {
    const underRoot = cycle.netns === undefined ? await cycle.disk.text(`/proc/${path}`) : undefined;
    return (underRoot ?? (await readProc(cycle, path)))?.trimEnd();
  }
  return { sysctl: (path) => proc(`sys/${path}`), networkStatistics: (path) => proc(`net/${path}`) };
}
