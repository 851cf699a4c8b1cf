import type { Dirent, Stats } from 'node:fs';
import { cutterFor, type FileKindName } from './file-kinds.ts';
import { bytesOf } from './io/file-name.ts';
import type { Cycle } from './source.ts';

export type FileKind = 'file' | 'directory' | 'symlink' | 'socket' | 'other';

export interface DirectoryEntry {
  name: string;
  /** A symlink is not followed. */
  kind: FileKind;
}

export interface FileStatus {
  /** With every symlink followed. */
  path: string;
  kind: FileKind;
  size: number;
  mode: number;
  modifiedAt: number;
}

/** Each method gives `undefined` for a path that does not exist. */
export interface FileSource {
  /** Only the parts that `file-kinds.ts` keeps, on their own lines. Name the kind where a config gives the path. */
  text(path: string, kind?: FileKindName): Promise<string | undefined>;
  /** Sorted bytewise. `io/file-name.ts` says how a name that is not UTF-8 is written. */
  directory(path: string): Promise<DirectoryEntry[] | undefined>;
  status(path: string): Promise<FileStatus | undefined>;
}

function kindOf(entry: Dirent | Stats): FileKind {
  if (entry.isFile()) return 'file';
  if (entry.isDirectory()) return 'directory';
  if (entry.isSymbolicLink()) return 'symlink';
  return entry.isSocket() ? 'socket' : 'other';
}

export function fileSource({ disk }: Cycle): FileSource {
  return {
    async text(path, kind) {
      const cut = cutterFor(path, kind);
      const text = await disk.text(path);
      return text === undefined ? undefined : cut(text);
    },
    async directory(path) {
      const entries = (await disk.list(path))?.map((entry) => ({ name: entry.name, kind: kindOf(entry) }));
      return entries?.sort((a, b) => Buffer.compare(bytesOf(a.name), bytesOf(b.name)));
    },
    async status(path) {
      const found = await disk.locate(path);
      if (!found) return undefined;
      const { size, mode, mtimeMs } = found.stats;
      return { path: found.path, kind: kindOf(found.stats), size, mode, modifiedAt: Math.round(mtimeMs) };
    },
  };
}
