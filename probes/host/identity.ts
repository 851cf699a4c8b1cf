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

const loadHardware = async (): Promise<Hardware> => (await import('./hardware.ts')).readHardware();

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
