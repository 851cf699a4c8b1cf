import { createReadStream } from 'node:fs';
import { BadInput, reasonOf } from '../probes/errors.ts';

/** A file that the user named, or standard input for `-`. */
export async function readInput(file: string, maxMib: number): Promise<Buffer> {
  const name = file === '-' ? 'standard input' : file;
  const stream: AsyncIterable<Buffer> = file === '-' ? process.stdin : createReadStream(file);
  const chunks: Buffer[] = [];
  let size = 0;
  try {
    for await (const chunk of stream) {
      if ((size += chunk.length) > maxMib * 2 ** 20) throw new Error(`it is larger than the limit of ${maxMib} MiB`);
      chunks.push(chunk);
    }
  } catch (cause) {
    throw new BadInput(`cannot read ${name}: ${reasonOf(cause)}`, { cause });
  }
  return Buffer.concat(chunks);
}
