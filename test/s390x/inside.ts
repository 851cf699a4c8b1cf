// Runs on either CPU, as one bundle. It prints a line of JSON with what it read from the kernel, and one for each replay.
import { endianness } from 'node:os';
import { readSnapshot } from '../../agent/snapshot-file.ts';
import { replay } from '../snapshots/frozen.ts';
import { kernelBytes } from './kernel-bytes.ts';
import { recordings } from './recordings.ts';

const tell = (name, value) => console.log(JSON.stringify({ name, value }));

tell('byte order', endianness());
tell('kernel', await kernelBytes());
for (const path of recordings()) tell(path, await replay(await readSnapshot(path)));
process.exit();
