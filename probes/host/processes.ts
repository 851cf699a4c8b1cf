import { readFileSync } from 'node:fs';
import { basename } from 'node:path';
import type { Disk } from './io/disk.ts';
import { programs } from './programs.ts';
import type { Cycle } from './source.ts';

export interface Process {
  pid: number;
  /** Its key in the table of programs. */
  program: string;
  /** The name of its parent process. */
  parent: string | undefined;
  /** The flags that the table of programs keeps, in order and without dashes. A bare flag's value is `true`. */
  flags: [name: string, value: string][];
  /** It shares the node's network namespace. A nested cluster's kubelet does not. */
  hostNetwork: boolean;
  /** Its control group is a pod's. */
  inPod: boolean;
}

/** The proxy that a Go program takes from its environment for HTTPS. */
export interface ProxySettings {
  /** Its host and port, without a user or a password. */
  proxy: string;
  /** The entries of NO_PROXY. */
  exceptions: string[];
  /** How many milliseconds after the boot the process started. */
  startedAfter: number;
}

export interface ProcessSource {
  /** The running processes that the table of programs lists. */
  processes(): Promise<Process[]>;
  /** `undefined` for a process with no proxy. Nothing else of its environment leaves the Host. */
  processProxy(pid: number): Promise<ProxySettings | undefined>;
}

export function keptFlags(args: string[], kept: readonly string[]): Process['flags'] {
  return args.flatMap((arg, index): Process['flags'] => {
    const [, name, value] = /^--?([\w-]+)(?:=(.*))?$/s.exec(arg) ?? [];
    if (name === undefined || !kept.includes(name)) return [];
    const next = args[index + 1];
    return [[name, value ?? (next === undefined || next.startsWith('-') ? 'true' : next)]];
  });
}

// The kernel cuts a process's name at 15 bytes.
const programByName = new Map(Object.keys(programs).map((program) => [program.slice(0, 15), program]));

/** Unlike `cmdline`, `comm` never waits for the process, and thousands are far cheaper to read in turn. */
function nameOf(proc: string, pid: string): string | undefined {
  try {
    return readFileSync(`${proc}/${pid}/comm`, 'utf8').trimEnd();
  } catch {
    return undefined;
  }
}

async function pidsOn(disk: Disk): Promise<string[]> {
  return ((await disk.list('/proc')) ?? []).map(({ name }) => name).filter((name) => /^\d+$/.test(name));
}

const MILLISECONDS_PER_TICK = 10;

function proxySettingsOf(environment: string, stat: string): ProxySettings | undefined {
  const entries = environment.split('\0');
  const valueOf = (name: string): string | undefined =>
    [name, name.toLowerCase()]
      .map((key) => entries.find((entry) => entry.startsWith(`${key}=`))?.slice(key.length + 1))
      .find(Boolean);
  const url = valueOf('HTTPS_PROXY');
  if (url === undefined) return undefined;
  // A password can hold any character, so only what follows the last @ is looked at.
  const proxy = /^([\w.-]+|\[[\da-f:]+\])(:\d+)?(?=\/?$)/i.exec(url.trim().replace(/^.*@|^\w+:\/\//s, ''))?.[0];
  const exceptions = (valueOf('NO_PROXY') ?? '').split(',').map((entry) => entry.trim().toLowerCase());
  // The start time is the 22nd field, and the process's name in the second can hold spaces.
  const ticks = Number(stat.replace(/^.*\) /s, '').split(' ')[19] ?? 0);
  return {
    proxy: proxy ?? 'a proxy',
    exceptions: exceptions.filter((entry) => /^[\w.:*/[\]-]+$/.test(entry)),
    startedAfter: ticks * MILLISECONDS_PER_TICK,
  };
}

export function processSource({ disk, ownDisk }: Cycle): ProcessSource {
  return {
    async processProxy(pid) {
      const view = (await disk.locate(`/proc/${pid}`)) ? disk : ownDisk;
      const [environment, stat] = await Promise.all(
        ['environ', 'stat'].map((name) => view.text(`/proc/${pid}/${name}`)),
      );
      return proxySettingsOf(environment ?? '', stat ?? '');
    },
    async processes() {
      // A host root without /proc leaves the agent's own, which shows the node's processes under hostPID.
      const onHost = await pidsOn(disk);
      const [view, pids] = onHost.length > 0 ? [disk, onHost] : [ownDisk, await pidsOn(ownDisk)];
      const proc = (await view.locate('/proc'))?.real ?? '/proc';
      // Files under /proc/PID/net have one inode per network namespace, and unlike ns/net they need no ptrace right.
      const ownNetwork = (await ownDisk.locate('/proc/self/net/dev'))?.stats.ino;

      const describe = async (pid: string): Promise<Process[]> => {
        const argv = async (): Promise<string[]> => (await view.text(`/proc/${pid}/cmdline`))?.split('\0') ?? [];
        const name = nameOf(proc, pid) ?? basename((await argv().catch(() => []))[0] ?? '').slice(0, 15);
        const program = programByName.get(name);
        if (program === undefined) return [];
        const network = (await view.locate(`/proc/${pid}/net/dev`))?.stats.ino;
        const hostNetwork = network === undefined || network === ownNetwork;
        // One pod's stuck process must not cost the list of all the others.
        const args = await (hostNetwork ? argv() : argv().catch(() => []));
        // A process that has ended has no arguments.
        if (!args[0]) return [];
        const parent = /^PPid:\s*(\d+)/m.exec((await view.text(`/proc/${pid}/status`)) ?? '')?.[1];
        return [
          {
            pid: Number(pid),
            program,
            parent: parent === undefined ? undefined : nameOf(proc, parent),
            flags: keptFlags(args.slice(1, args.at(-1) === '' ? -1 : undefined), programs[program] ?? []),
            hostNetwork,
            inPod: /kubepods|[/-]pod[0-9a-f]{8}[-_]/.test((await view.text(`/proc/${pid}/cgroup`)) ?? ''),
          },
        ];
      };
      return (await Promise.all(pids.map(describe))).flat().sort((a, b) => a.pid - b.pid);
    },
  };
}
