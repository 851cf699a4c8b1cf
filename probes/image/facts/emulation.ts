import { defineFact, type Facts } from '../../facts.ts';
import type { BinfmtHandler } from '../../host/images/binfmt.ts';
import { cpuName, magicFor, runs } from '../../node/cpus.ts';
import { type ImageFiles, obstacleOf, type Use, valueOf } from '../use.ts';

const handlers = defineFact((host) => host.binfmtHandlers());

/** Only a file's first bytes are known, and a handler that looks further is taken at those. */
function matches({ extension, offset, magic = '', mask = '' }: BinfmtHandler, start: string, name: string): boolean {
  if (extension !== undefined) return name.endsWith(extension);
  const [wanted, bits] = [Buffer.from(magic, 'hex'), Buffer.from(mask, 'hex')];
  const seen = Buffer.from(start, 'hex').subarray(offset, offset + wanted.length);
  return seen.length > 0 && seen.every((byte, at) => ((byte ^ (wanted[at] ?? 0)) & (bits[at] ?? 0xff)) === 0);
}

/** What the kernel would not run by itself: the file in the way, or for want of files a program of the image's platform. */
function stranger(use: Use): { start: string; name: string } | undefined {
  const { format, name = '' } = obstacleOf(use)?.step ?? {};
  if (format && 'magic' in format) return { start: format.magic, name };
  if (format) return format.kind === 'text' || format.kind === 'garbage' ? { start: '', name } : undefined;
  const platform = cpuName(use.image.config.platform?.architecture ?? use.cpu);
  return runs(use.cpu, platform) ? undefined : { start: magicFor(platform) ?? '', name };
}

/** Names the binfmt_misc handler that would run the program, where there is need of one. */
export async function emulatorFor(use: Use, files: ImageFiles, facts: Facts): Promise<string | undefined> {
  const file = stranger(use);
  if (!file) return undefined;
  for (const handler of (await facts.get(handlers))?.filter((it) => matches(it, file.start, file.name)) ?? []) {
    if (handler.preloaded) return handler.name;
    const invocation = {
      program: handler.interpreter,
      path: undefined,
      workingDir: undefined,
      mountPaths: use.mountPaths ?? [],
    };
    const inside = valueOf(await files.launch(invocation).catch(() => undefined))?.[0];
    if (inside && inside.format.kind !== 'missing') return handler.name;
  }
  return undefined;
}
