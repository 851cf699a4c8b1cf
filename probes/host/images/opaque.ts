import * as z from 'zod';
import { runTool } from '../io/tool.ts';
import type { Cycle } from '../source.ts';
import { batched } from './batch.ts';
import { tarEntries } from './tar.ts';

const CAP_SYS_ADMIN = 1n << 21n;
const marks = ['trusted.overlay.opaque', 'user.overlay.opaque', 'user.fuseoverlayfs.opaque'];
const paxRecords = z.record(z.string(), z.string()).catch({});

/** overlayfs marks an opaque directory with an extended attribute. Node cannot read those, and GNU tar can. */
async function opaqueAmong({ signal, ownDisk }: Cycle, folders: string[]): Promise<Set<string> | undefined> {
  // Without this capability the kernel hides trusted attributes, and reports no error.
  const capabilities = /^CapEff:\s*(\w+)/m.exec((await ownDisk.text('/proc/self/status')) ?? '')?.[1] ?? '0';
  if ((BigInt(`0x${capabilities}`) & CAP_SYS_ADMIN) === 0n) return undefined;
  const flags = ['--xattrs', '--xattrs-include=*.opaque', '--no-recursion', '--no-unquote', '--numeric-owner', '-Pcf'];
  const { stdout } = await runTool(signal, 'tar', [...flags, '-', '--', ...folders]);
  const opaque = new Set<string>();
  for await (const { header } of tarEntries([stdout])) {
    const records = paxRecords.parse(header.pax);
    if (marks.some((mark) => records[`SCHILY.xattr.${mark}`] === 'y')) opaque.add(header.name.replace(/\/$/, ''));
  }
  return opaque;
}

/** Tells whether a folder is opaque, or `undefined` where that cannot be seen. */
export function opaqueReader(cycle: Cycle): (real: string) => Promise<boolean | undefined> {
  const ask = batched((folders) => opaqueAmong(cycle, folders).catch(() => undefined));
  return async (real) => (await ask(real))?.has(real);
}
