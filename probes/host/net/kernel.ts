import type { Cycle } from '../source.ts';
import { readProc, runIn } from './run.ts';

/** Each method gives `undefined` for what this kernel does not offer. */
export interface KernelSource {
  /** Named by its path below /proc/sys, because an interface's name may hold a dot: `net/ipv4/ip_forward`. */
  sysctl(path: string): Promise<string | undefined>;
  /** A table of counters, named by its path below /proc/net: `stat/nf_conntrack`. */
  networkStatistics(path: string): Promise<string | undefined>;
}

const PER_LINK = 'net/ipv4/conf';

export function kernelSource(cycle: Cycle): KernelSource {
  // Every mount of /proc shows the reader's own network namespace, so the host root need not have one.
  async function proc(path: string): Promise<string | undefined> {
    const underRoot = cycle.netns === undefined ? await cycle.disk.text(`/proc/${path}`) : undefined;
    return (underRoot ?? (await readProc(cycle, path)))?.trimEnd();
  }
  // In another namespace each read is a child process, so one reads the switches of all its links.
  let switches: Promise<Map<string, string>> | undefined;
  async function readSwitches(): Promise<Map<string, string>> {
    const { stdout } = await runIn(cycle, 'grep', ['-r', '', `/proc/sys/${PER_LINK}`]);
    const lines = stdout.toString().matchAll(/^\/proc\/sys\/([^:]+):(.*)$/gm);
    return new Map([...lines].map(([, path = '', value = '']) => [path, value]));
  }
  async function sysctl(path: string): Promise<string | undefined> {
    if (cycle.netns === undefined || !path.startsWith(`${PER_LINK}/`)) return proc(`sys/${path}`);
    return (await (switches ??= readSwitches())).get(path);
  }
  return { sysctl, networkStatistics: (path) => proc(`net/${path}`) };
}
