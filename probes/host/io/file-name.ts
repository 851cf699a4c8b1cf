// A file's name is any bytes. In one that is not UTF-8, each byte above 127 stands as a lone surrogate from U+DC80 to
// U+DCFF, which no valid name holds. Such a name passes through JSON, and still opens its file.
import { isUtf8 } from 'node:buffer';

const BASE = 0xdc00;
const STRAY_BYTE = /([\udc80-\udcff])/u;

export function nameOf(bytes: Buffer): string {
  return isUtf8(bytes) ? bytes.toString() : String.fromCharCode(...[...bytes].map((it) => (it > 127 ? BASE + it : it)));
}

export function bytesOf(name: string): Buffer {
  if (!STRAY_BYTE.test(name)) return Buffer.from(name);
  const parts = name.split(STRAY_BYTE);
  return Buffer.concat(parts.map((it, index) => (index % 2 ? Buffer.of(it.charCodeAt(0) - BASE) : Buffer.from(it))));
}
