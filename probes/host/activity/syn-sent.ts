import { createReadStream } from 'node:fs';
import { endianness } from 'node:os';
import { text } from 'node:stream/consumers';
import ipaddr from 'ipaddr.js';
import { canonical } from '../../address.ts';
import { codeOf } from '../../errors.ts';
import type { Disk } from '../io/disk.ts';

/** About 7,000 sockets. The kernel lists them in the order of a hash, so the first of a longer list are a fair sample. */
const MAX_TABLE_BYTES = 2 ** 20;
const MAX_SOCKETS = 50;
const SYN_SENT = /^ *\d+: (\w+):(\w{4}) (\w+):(\w{4}) 02 \S+ \S+ (\w{8}) /gm;

/** A socket whose SYN has had no answer for a second or more. */
export interface StuckSocket {
  source: string;
  sport: number;
  address: string;
  port: number;
  resends: number;
}

/** Reads /proc/net/tcp or tcp6, which print each 32 bits of an address as a number in the CPU's byte order. */
export function stuckIn(table: string, byteOrder = endianness()): StuckSocket[] {
  const addressOf = (hex: string): string => {
    const bytes = Buffer.from(hex, 'hex');
    return canonical(ipaddr.fromByteArray([...(byteOrder === 'LE' ? bytes.swap32() : bytes)]).toString());
  };
  return [...table.matchAll(SYN_SENT)]
    .filter((row) => parseInt(row[5] ?? '', 16) > 0)
    .slice(0, MAX_SOCKETS)
    .map(([, source = '', sport = '', address = '', port = '', resends = '']) => ({
      source: addressOf(source),
      sport: parseInt(sport, 16),
      address: addressOf(address),
      port: parseInt(port, 16),
      resends: parseInt(resends, 16),
    }));
}

async function tableAt(disk: Disk, path: string): Promise<string> {
  const found = await disk.locate(path);
  if (!found) return '';
  return text(createReadStream(found.real, { end: MAX_TABLE_BYTES })).catch((error: unknown) => {
    // The process has just ended.
    if (['ENOENT', 'ESRCH'].includes(codeOf(error) ?? '')) return '';
    throw error;
  });
}

/** `folder` is a process's /proc/PID/net. */
export async function stuckSocketsAt(disk: Disk, folder: string): Promise<StuckSocket[]> {
  const tables = await Promise.all(['tcp', 'tcp6'].map((name) => tableAt(disk, `${folder}/${name}`)));
  return tables.flatMap((table) => stuckIn(table));
}
