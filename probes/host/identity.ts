import { hostname, machine, release, uptime } from 'node:os';
import type { Hardware } from './hardware.ts';
import { within } from './io/clock.ts';
import type { Cycle } from './source.ts';

export interface Identity extends Hardware {
  hostname: string;
  os?: string;
  kernel: string;
  /** As `uname -m` prints it. */
  architecture: string;
}

export interface Clock {
  /** Milliseconds since 1970, as are all times that the Host returns. */
  now: number;
  bootedAt: number;
}

export interface IdentitySource {
  clock(): Promise<Clock>;
  identity(): Promise<Identity>;
}

let hardware: Promise<Hardware> | undefined;

/**
 * As it loads, systeminformation runs `ip link` and blocks the whole process until that ends, which is never on a node
 * whose routing lock is stuck. It goes on without an `ip` that it cannot find.
 */
async function loadHardware(): Promise<Hardware> {
  const { PATH = '/usr/bin:/bin' } = process.env;
  process.env.PATH = '/nonexistent';
  const { readHardware } = await import('./hardware.ts').finally(() => (process.env.PATH = PATH));
  return readHardware();
}

export function identitySource({ disk }: Cycle): IdentitySource {
  return {
    clock: () => Promise.resolve({ now: Date.now(), bootedAt: Math.round(Date.now() - uptime() * 1000) }),
    async identity() {
      hardware ??= within(5, 'reading the hardware', loadHardware()).catch(() => ({}));
      // systeminformation's osInfo would describe the agent's image, and can wait on DNS.
      const osRelease = await disk.text('/etc/os-release').catch(() => undefined);
      const os = /^PRETTY_NAME=["']?([^"'\r\n]*)/m.exec(osRelease ?? '')?.[1];
      return { hostname: hostname(), os, kernel: release(), architecture: machine(), ...(await hardware) };
    },
  };
}
