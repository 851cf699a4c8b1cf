import { constants } from 'node:fs';
import { open } from 'node:fs/promises';
import { once } from '../io/disk.ts';
import type { ReadAt } from './format.ts';

/** Reads parts of a regular file, within the bounds that every read of the node has. `purpose` names what `use` gives. */
export function readParts<T>(real: string, purpose: string, use: (read: ReadAt) => Promise<T>): Promise<T> {
  return once(`${purpose} ${real}`, async () => {
    const file = await open(real, constants.O_RDONLY | constants.O_NONBLOCK | constants.O_NOFOLLOW);
    try {
      return await use(async (offset, length) => {
        const { buffer, bytesRead } = await file.read(Buffer.allocUnsafe(length), 0, length, offset);
        return buffer.subarray(0, bytesRead);
      });
    } finally {
      await file.close();
    }
  });
}
