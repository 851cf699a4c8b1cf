import { hostname, machine, release } from 'node:os';
import * as z from 'zod';
import { within } from './clock.ts';
import type { Cycle } from './source.ts';

export interface Identity {
  hostname: string;
  os?: string;
  kernel: string;
  /** As `uname -m` prints it. */
  architecture: string;
  /** The maker and model of the machine, where its firmware tells. */
  hardware?: string;
  virtual?: boolean;
}

export interface IdentitySource {
  identity(): Promise<Identity>;
}

const firmware = z.object({ manufacturer: z.string(), model: z.string(), virtual: z.boolean() });

type Hardware = Pick<Identity, 'hardware' | 'virtual'>;

async function readHardware(): Promise<Hardware> {
  const { system } = await import('systeminformation/linux');
  const { manufacturer, model, virtual } = firmware.parse(await system());
  // With no maker in the firmware the model is a placeholder, and under Docker it describes the container.
  const known = manufacturer !== '' && model !== 'Docker Container';
  return { hardware: known ? `${manufacturer} ${model}` : undefined, virtual };
}

let hardware: Promise<Hardware> | undefined;

export function identitySource({ disk }: Cycle): IdentitySource {
  return {
    async identity() {
      hardware ??= within(2, 'reading the hardware', readHardware()).catch(() => ({}));
      // systeminformation's osInfo would describe the agent's image, and can wait on DNS.
      const osRelease = await disk.text('/etc/os-release').catch(() => undefined);
      const os = /^PRETTY_NAME=["']?([^"'\r\n]*)/m.exec(osRelease ?? '')?.[1];
      return { hostname: hostname(), os, kernel: release(), architecture: machine(), ...(await hardware) };
    },
  };
}
