import { createReadStream } from 'node:fs';
import { BadInput, reasonOf } from '../probes/errors.ts';
import { readAtMost } from '../probes/host/io/body.ts';

/** A file that the user named, or standard input for `-`. */
export async function readInput(file: string, maxMib: number): Promise<Buffer> {
  const name = file === '-' ? 'standard input' : file;
  return readAtMost(file === '-' ? process.stdin : createReadStream(file), maxMib).catch((cause: unknown) => {
    throw new BadInput(`cannot read ${name}: ${reasonOf(cause)}`, { cause });
  });
}
