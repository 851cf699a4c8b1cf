import type { Dirent, Stats } from 'node:fs';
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
  /** The whole text goes into snapshots, so a file that can hold a secret needs a method that cuts it down. */
  text(path: string): Promise<string | undefined>;
  /** Sorted bytewise. */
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
    text: (path) => disk.text(path),
    async directory(path) {
      const entries = (await disk.list(path))?.map((entry) => ({ name: entry.name, kind: kindOf(entry) }));
      return entries?.sort((a, b) => Buffer.compare(Buffer.from(a.name), Buffer.from(b.name)));
    },
    async status(path) {
      const found = await disk.locate(path);
      if (!found) return undefined;
      const { size, mode, mtimeMs } = found.stats;
      return { path: found.path, kind: kindOf(found.stats), size, mode, modifiedAt: Math.round(mtimeMs) };
    },
  };
}
