import { hostname, machine, release } from 'node:os';
import { within } from './clock.ts';
import type { Hardware } from './hardware.ts';
import type { Cycle } from './source.ts';

export interface Identity extends Hardware {
  hostname: string;
  os?: string;
  kernel: string;
  /** As `uname -m` prints it. */
  architecture: string;
}

export interface IdentitySource {
  identity(): Promise<Identity>;
}

let hardware: Promise<Hardware> | undefined;

export function identitySource({ disk }: Cycle): IdentitySource {
  return {
    async identity() {
      hardware ??= import('./hardware.ts').then(({ readHardware }) =>
        within(5, 'reading the hardware', readHardware()).catch(() => ({})),
      );
      // systeminformation's osInfo would describe the agent's image, and can wait on DNS.
      const osRelease = await disk.text('/etc/os-release').catch(() => undefined);
      const os = /^PRETTY_NAME=["']?([^"'\r\n]*)/m.exec(osRelease ?? '')?.[1];
      return { hostname: hostname(), os, kernel: release(), architecture: machine(), ...(await hardware) };
    },
  };
}
