import { restorePath } from './hidden-path.ts';
import { system } from 'systeminformation/linux/system';
import * as z from 'zod';

restorePath();

const firmware = z.object({ manufacturer: z.string(), model: z.string(), virtual: z.boolean() });

export interface Hardware {
  /** The maker and model of the machine, where its firmware tells. */
  hardware?: string;
  virtual?: boolean;
}

export async function readHardware(): Promise<Hardware> {
  const { manufacturer, model, virtual } = firmware.parse(await system());
  // With no maker in the firmware the model is a placeholder, and under Docker it describes the container.
  const known = manufacturer !== '' && model !== 'Docker Container';
  return { hardware: known ? `${manufacturer} ${model}` : undefined, virtual };
}
