import type { ReadAt } from './format.ts';

// Reads a bbolt database without its lock. Numbers are in the byte order of the CPU that wrote it.

const MAGIC = 0xed0cdaed;
const PAGE_HEADER_BYTES = 16;
const ELEMENT_BYTES = 16;
const META = { magic: 16, pageSize: 24, root: 32, transaction: 64, bytes: 80 };
const PAGE = { branch: 1, leaf: 2 };
const BUCKET_HEADER_BYTES = 16;
const MAX_PAGE_BYTES = 2 ** 20;
const MAX_PAGES = 100_000;
const ATTEMPTS = 4;

/** A bucket's keys. Where a value is itself a bucket, `open` reads it. */
export type Bucket = Map<string, Buffer>;

export interface Bolt {
  root: Bucket;
  open(value: Buffer | undefined): Promise<Bucket>;
}

type Integer = (bytes: Buffer, at: number, width: 2 | 4 | 8) => number;
const little: Integer = (bytes, at, width) => bytes.readUIntLE(at, Math.min(width, 6));
const big: Integer = (bytes, at, width) => (width === 8 ? bytes.readUIntBE(at + 2, 6) : bytes.readUIntBE(at, width));

interface Meta {
  integer: Integer;
  pageSize: number;
  root: number;
  transaction: number;
}

/** Transactions write the first two pages in turn. */
async function latestMeta(read: ReadAt): Promise<Meta> {
  const first = await read(0, META.bytes);
  const integer = [little, big].find((order) => first.length === META.bytes && order(first, META.magic, 4) === MAGIC);
  if (!integer) throw new Error('it is not a bbolt database');
  const pageSize = integer(first, META.pageSize, 4);
  const second = await read(pageSize, META.bytes);
  if (second.length < META.bytes) throw new Error('it is cut off');
  const latest = integer(second, META.transaction, 8) > integer(first, META.transaction, 8) ? second : first;
  return { integer, pageSize, root: integer(latest, META.root, 8), transaction: integer(latest, META.transaction, 8) };
}

async function snapshotOf(read: ReadAt, { integer, pageSize, root }: Meta): Promise<Bolt> {
  let pagesRead = 0;
  async function page(id: number): Promise<Buffer> {
    if (++pagesRead > MAX_PAGES || pageSize > MAX_PAGE_BYTES) throw new Error('it is damaged');
    const first = await read(id * pageSize, pageSize);
    const bytes = (integer(first, 12, 4) + 1) * pageSize;
    if (integer(first, 0, 8) !== id || bytes > MAX_PAGE_BYTES) throw new Error('it is damaged');
    return bytes > pageSize ? read(id * pageSize, bytes) : first;
  }
  async function collect(bytes: Buffer, into: Bucket, path: number[]): Promise<Bucket> {
    const type = integer(bytes, 8, 2);
    for (let index = 0; index < integer(bytes, 10, 2); index++) {
      const at = PAGE_HEADER_BYTES + index * ELEMENT_BYTES;
      if (type === PAGE.leaf) {
        const key = at + integer(bytes, at + 4, 4);
        const value = key + integer(bytes, at + 8, 4);
        into.set(bytes.toString('utf8', key, value), bytes.subarray(value, value + integer(bytes, at + 12, 4)));
      } else {
        const child = integer(bytes, at + 8, 8);
        if (type !== PAGE.branch || path.includes(child)) throw new Error('it is damaged');
        await collect(await page(child), into, [...path, child]);
      }
    }
    return into;
  }
  return {
    root: await collect(await page(root), new Map(), []),
    async open(value) {
      if (!value) return new Map();
      // A small bucket has no page of its own, and follows its header.
      const id = integer(value, 0, 8);
      return collect(id === 0 ? value.subarray(BUCKET_HEADER_BYTES) : await page(id), new Map(), []);
    },
  };
}

/** A transaction's pages are reused only after the next has been committed, so `query` is run again if one was. */
export async function queryBolt<T>(read: ReadAt, query: (bolt: Bolt) => Promise<T>): Promise<T> {
  for (let attempt = 0; attempt < ATTEMPTS; attempt++) {
    const meta = await latestMeta(read);
    const [outcome] = await Promise.allSettled([snapshotOf(read, meta).then(query)]);
    if ((await latestMeta(read)).transaction !== meta.transaction) continue;
    if (outcome.status === 'fulfilled') return outcome.value;
    throw outcome.reason instanceof RangeError ? new Error('it is damaged') : outcome.reason;
  }
  throw new Error('it kept changing while it was read');
}
