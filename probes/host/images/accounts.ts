import type { MergedImage } from './merged.ts';

export const MAX_ACCOUNTS_MIB = 4;

/** The search for one name in an image's passwd or group file. No line of the file is kept: one can hold a hash. */
export interface AccountLookup {
  /** `blank`: the file is empty, or holds nothing but zero bytes. */
  result: 'found' | 'not-listed' | 'no-file' | 'blank';
  id?: number;
  origin?: string;
  layer?: number;
}

export type AccountFile = '/etc/passwd' | '/etc/group';

export async function lookUpAccount(image: MergedImage, file: AccountFile, name: string): Promise<AccountLookup> {
  const { entry, layer } = await image.resolve(file);
  if (!entry) return { result: 'no-file' };
  if (entry.kind !== 'file') throw new Error(`${file} is not a regular file`);
  if (entry.size > MAX_ACCOUNTS_MIB * 2 ** 20) throw new Error(`${file} is larger than ${MAX_ACCOUNTS_MIB} MiB`);
  const content = await entry.content();
  const place = { origin: entry.origin, layer };
  if (content.every((byte) => byte === 0)) return { result: 'blank', ...place };
  // As runtimes read it: lines are trimmed, the first match counts, and a byte order mark is part of the first name.
  const fields = content
    .toString()
    .split('\n')
    .find((line) => line.replace(/^[ \t\r]+/, '').split(/:|\r$/, 1)[0] === name)
    ?.split(':');
  if (fields)
    return { result: 'found', id: /^\d+\r?$/.test(fields[2] ?? '') ? Number(fields[2]) : undefined, ...place };
  if (content.includes(0)) throw new Error(`${file} is not a text file`);
  return { result: 'not-listed', ...place };
}
