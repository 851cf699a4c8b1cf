import { join } from 'node:path/posix';
import type { Cycle } from '../source.ts';

const FOLDER = '/proc/sys/fs/binfmt_misc';
const MAX_MOUNTS_MIB = 32;

/** An enabled entry of binfmt_misc. It matches by `extension`, or by `magic` and `mask`, which are in hex. */
export interface BinfmtHandler {
  name: string;
  interpreter: string;
  /** Flag F: the kernel holds the interpreter open, so a container need not have it. */
  preloaded: boolean;
  extension?: string;
  offset: number;
  magic?: string;
  mask?: string;
}

/** The last mount at a path is the one on top. */
function awaitsAutomount(mountinfo: string | undefined, path: string): boolean {
  const escaped = path.replace(/[ \t\n\\]/g, (it) => `\\${it.charCodeAt(0).toString(8).padStart(3, '0')}`);
  const top = mountinfo?.split('\n').findLast((line) => line.split(' ', 5)[4] === escaped);
  return top?.includes(' - autofs ') ?? false;
}

/** Returns `undefined` where binfmt_misc is not mounted. A container may have registered handlers all the same. */
export async function readBinfmt({ disk, ownDisk, options }: Cycle): Promise<BinfmtHandler[] | undefined> {
  // systemd mounts it at the first touch, even a stat, and that would be a change to the node.
  const [own, nodes] = await Promise.all([
    ownDisk.text('/proc/self/mountinfo', MAX_MOUNTS_MIB * 2 ** 20),
    disk.text('/proc/1/mountinfo', MAX_MOUNTS_MIB * 2 ** 20).catch(() => undefined),
  ]);
  if (awaitsAutomount(own, join(options.hostRoot, FOLDER)) || awaitsAutomount(nodes, FOLDER)) return undefined;

  const status = await disk.text(`${FOLDER}/status`);
  if (status === undefined) return undefined;
  if (status.trim() !== 'enabled') return [];
  const names = ((await disk.list(FOLDER)) ?? [])
    .map(({ name }) => name)
    .filter((name) => !/^(status|register)$/.test(name));
  const handlers = names.sort().map(async (name): Promise<BinfmtHandler[]> => {
    const text = (await disk.text(`${FOLDER}/${name}`)) ?? '';
    const field = (key: string): string | undefined => new RegExp(`^${key}:? (.*)$`, 'm').exec(text)?.[1];
    const interpreter = field('interpreter');
    if (!text.startsWith('enabled') || interpreter === undefined) return [];
    const match = {
      extension: field('extension'),
      offset: Number(field('offset') ?? 0),
      magic: field('magic'),
      mask: field('mask'),
    };
    return [{ name, interpreter, preloaded: field('flags')?.includes('F') ?? false, ...match }];
  });
  return (await Promise.all(handlers)).flat();
}
