import { uptime } from 'node:os';
import type { Cycle } from '../source.ts';

export interface Clock {
  /** Milliseconds since 1970, as are all times that the Host returns. */
  now: number;
  bootedAt: number;
}

/** Each method gives `undefined` for what this kernel does not offer. */
export interface KernelSource {
  /** Named by its path below /proc/sys, because an interface's name may hold a dot: `net/ipv4/ip_forward`. */
  sysctl(path: string): Promise<string | undefined>;
  /** A table of counters, named by its path below /proc/net: `stat/nf_conntrack`. */
  networkStatistics(path: string): Promise<string | undefined>;
  clock(): Promise<Clock>;
}

export function kernelSource({ disk, ownDisk }: Cycle): KernelSource {
  // Every mount of /proc shows the reader's own network namespace, so the host root need not have one.
  const proc = async (path: string): Promise<string | undefined> =>
    ((await disk.text(`/proc/${path}`)) ?? (await ownDisk.text(`/proc/${path}`)))?.trimEnd();
  return {
    sysctl: (path) => proc(`sys/${path}`),
    networkStatistics: (path) => proc(`net/${path}`),
    clock: () => Promise.resolve({ now: Date.now(), bootedAt: Math.round(Date.now() - uptime() * 1000) }),
  };
}
