// A plugin tells which versions it speaks only when it is run. But nearly all are built on the CNI project's Go library,
// whose names and messages stay in a stripped program, and show how old that library is.
import { createReadStream } from 'node:fs';

const CHUNK_BYTES = 2 ** 20;
const OVERLAP_BYTES = 64;

const LIBRARY = 'containernetworking/cni/pkg/skel.';
/** The package for results of version 1.0.0. */
const SINCE_1_0 = 'containernetworking/cni/pkg/types/100';
/** A message about the GC command, which came with version 1.1.0. */
const SINCE_1_1 = 'plugin version does not allow GC';

/** Returns the newest version that the program can speak, or `undefined` where no limit shows. */
export async function newestSpecOf(file: string, signal: AbortSignal): Promise<string | undefined> {
  const found = new Set<string>();
  let tail = Buffer.alloc(0);
  for await (const chunk of createReadStream(file, { highWaterMark: CHUNK_BYTES, signal })) {
    if (!(chunk instanceof Buffer)) continue;
    const bytes = Buffer.concat([tail, chunk]);
    if (bytes.includes(SINCE_1_1)) return undefined;
    for (const mark of [LIBRARY, SINCE_1_0]) if (!found.has(mark) && bytes.includes(mark)) found.add(mark);
    tail = bytes.subarray(-OVERLAP_BYTES);
  }
  if (!found.has(LIBRARY)) return undefined;
  return found.has(SINCE_1_0) ? '1.0.0' : '0.4.0';
}
