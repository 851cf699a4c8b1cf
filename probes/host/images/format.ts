/** Fewer bytes than asked for mean the end of the file. */
export type ReadAt = (offset: number, length: number) => Promise<Buffer>;

export interface Elf {
  kind: 'elf';
  machine: number;
  bits: 32 | 64;
  bigEndian: boolean;
  /** The header's first bytes in hex, which binfmt_misc matches. */
  magic: string;
  /** The dynamic loader that it asks for. */
  loader?: string;
  /** It ends before the parts that its header lists. */
  truncated: boolean;
}

/** What the kernel makes of a file that it is asked to run. */
export type Format =
  | Elf
  | { kind: 'script'; interpreter: string; /** The program that `#!/usr/bin/env` is to find. */ viaEnv?: string }
  | { kind: 'foreign'; name: string; magic: string }
  | { kind: 'empty' | 'zeroed' | 'text' | 'garbage' };

export const HEAD_BYTES = 4096;
const SHEBANG_BYTES = 256;
const MAGIC_BYTES = 20;
const PAGE_BYTES = 4096;
// The kernel's own bounds on the table of segments and on the loader's path.
const MAX_TABLE_BYTES = 65536;
const MAX_PATH_BYTES = 4096;
const SEGMENT = { load: 1, interpreter: 3 };

/** The offsets of the fields that are read, in an ELF header and in one entry of its table of segments. */
const layouts = {
  32: { headerBytes: 52, table: 28, count: 44, entryBytes: 32, offset: 4, size: 16 },
  64: { headerBytes: 64, table: 32, count: 56, entryBytes: 56, offset: 8, size: 32 },
};

const foreignMagics = {
  '4d5a': 'a Windows program',
  cffaedfe: 'a macOS program',
  cafebabe: 'a macOS program or Java class',
  '0061736d': 'a WebAssembly module',
  '504b0304': 'a zip or jar file',
};

async function readElf(head: Buffer, read: ReadAt, size: number): Promise<Format> {
  const bits = head[4] === 1 ? 32 : 64;
  const bigEndian = head[5] === 2;
  const layout = layouts[bits];
  if (head.length < MAGIC_BYTES) return { kind: 'garbage' };
  const number = (bytes: Buffer, at: number, width: number): number => {
    if (width === 8) return Number(bigEndian ? bytes.readBigUInt64BE(at) : bytes.readBigUInt64LE(at));
    return bigEndian ? bytes.readUIntBE(at, width) : bytes.readUIntLE(at, width);
  };
  const magic = head.toString('hex', 0, MAGIC_BYTES);
  const elf: Elf = { kind: 'elf', machine: number(head, 18, 2), bits, bigEndian, magic, truncated: true };
  if (head.length < layout.headerBytes) return elf;

  const tableAt = number(head, layout.table, bits / 8);
  const tableBytes = number(head, layout.count, 2) * layout.entryBytes;
  if (tableBytes > MAX_TABLE_BYTES) return { kind: 'garbage' };
  if (tableAt + tableBytes > size) return elf;
  const table = await read(tableAt, tableBytes);
  const segments = Array.from({ length: Math.floor(table.length / layout.entryBytes) }, (_, index) => {
    const entry = table.subarray(index * layout.entryBytes);
    return {
      type: number(entry, 0, 4),
      offset: number(entry, layout.offset, bits / 8),
      size: number(entry, layout.size, bits / 8),
    };
  });
  // Tools that strip a binary may drop the zeros at the end of its last page.
  if (segments.some((it) => it.type === SEGMENT.load && it.size > 0 && it.offset + it.size > size + PAGE_BYTES))
    return elf;
  const named = segments.find(({ type }) => type === SEGMENT.interpreter);
  if (named && named.offset + named.size > size) return elf;
  const loader = named && (await read(named.offset, Math.min(named.size, MAX_PATH_BYTES))).toString().split('\0')[0];
  return { ...elf, loader: loader || undefined, truncated: false };
}

function readShebang(head: Buffer): Format {
  // Only spaces and tabs separate words, so the CR of a Windows line ending becomes part of a name.
  const line = head.toString('utf8', 2, SHEBANG_BYTES).split(/[\n\0]/)[0] ?? '';
  const [interpreter, ...words] = line.split(/[ \t]+/).filter(Boolean);
  if (interpreter === undefined) return { kind: 'text' };
  const simple = interpreter.endsWith('/env') && words.length === 1 && /^\w[\w.+-]*\r?$/.test(words[0] ?? '');
  return { kind: 'script', interpreter, viaEnv: simple ? words[0] : undefined };
}

/** Past the first `HEAD_BYTES`, `read` is asked only for what an ELF header points to. */
export async function readFormat(read: ReadAt, size: number): Promise<Format> {
  const head = await read(0, HEAD_BYTES);
  if (head.length === 0) return { kind: 'empty' };
  const start = head.toString('hex', 0, 4);
  if (start === '7f454c46') return readElf(head, read, size);
  if (start.startsWith('2321')) return readShebang(head);
  const foreign = Object.entries(foreignMagics).find(([magic]) => start.startsWith(magic));
  if (foreign) return { kind: 'foreign', name: foreign[1], magic: foreign[0] };
  if (head.every((byte) => byte === 0)) return { kind: 'zeroed' };
  const utf16 = /^(fffe|feff)/.test(start);
  return { kind: utf16 || head.subarray(0, SHEBANG_BYTES).every((byte) => byte >= 7) ? 'text' : 'garbage' };
}
