// ELF headers and containerd's bbolt database are in the byte order of their CPU, and s390x is big-endian.
import fc from 'fast-check';
import t from 'tap';
import { queryBolt } from '../../probes/host/images/bolt.ts';
import { readFormat } from '../../probes/host/images/format.ts';
import { cpuOf } from '../../probes/node/cpus.ts';
import { elf } from './images.ts';

const PAGE = 4096;
const reader = (bytes) => async (offset, length) => bytes.subarray(offset, offset + length);
const formatOf = (bytes) => readFormat(reader(bytes), bytes.length);

t.test('ELF headers of either order and width', async (t) => {
  for (const cpu of ['amd64', 'arm', '386', 'ppc64le', 'ppc64', 's390x']) {
    const format = await formatOf(elf(cpu, { loader: '/lib/ld.so' }));
    t.same([cpuOf(format), format.loader, format.truncated], [cpu, '/lib/ld.so', false]);
  }
});

t.test('no harm to a header makes the reader throw', async (t) => {
  const edits = fc.array(fc.tuple(fc.integer({ min: 4, max: 180 }), fc.nat(255)));
  const property = fc.asyncProperty(
    fc.constantFrom('s390x', 'arm'),
    edits,
    fc.nat(512),
    async (cpu, changes, length) => {
      const bytes = elf(cpu, { loader: '/lib/ld.so' });
      for (const [at, value] of changes) bytes[at] = value;
      await formatOf(bytes.subarray(0, length));
    },
  );
  await t.resolves(fc.assert(property, { numRuns: 2000 }));
});

/** Two meta pages, an outdated root, and a root branch whose leaves hold a value and an inline bucket. */
function database(order) {
  const numbers = (...fields) =>
    Buffer.concat(
      fields.map(([width, value]) => {
        const bytes = Buffer.from(value.toString(16).padStart(width * 2, '0'), 'hex');
        return order === 'big' ? bytes : bytes.reverse();
      }),
    );
  const header = (id, type, count) => numbers([8, id], [2, type], [2, count], [4, 0]);
  const meta = (id, root, transaction) =>
    Buffer.concat([
      header(id, 4, 0),
      numbers([4, 0xed0cdaed], [4, 2], [4, PAGE], [4, 0], [8, root], [8, 0], [8, 0], [8, 6], [8, transaction]),
    ]);
  const leaf = (id, key, value) =>
    Buffer.concat([
      header(id, 2, 1),
      numbers([4, 0], [4, 16], [4, key.length], [4, value.length]),
      Buffer.from(key),
      Buffer.from(value),
    ]);
  const branch = (id, ...children) =>
    Buffer.concat([header(id, 1, children.length), ...children.map((child) => numbers([4, 0], [4, 0], [8, child]))]);
  const inline = Buffer.concat([Buffer.alloc(16), leaf(0, 'id', 'seven')]);
  const pages = [
    meta(0, 2, 255),
    meta(1, 3, 256),
    leaf(2, 'old', ''),
    branch(3, 4, 5),
    leaf(4, 'a', 'b'),
    leaf(5, 'bucket', inline),
  ];
  return Buffer.concat(pages.map((page) => Buffer.concat([page], PAGE)));
}

const query = (read) =>
  queryBolt(read, async ({ root, open }) => [[...root.keys()], String((await open(root.get('bucket'))).get('id'))]);

t.test('a bbolt database of either order', async (t) => {
  for (const order of ['big', 'little'])
    t.same(await query(reader(database(order))), [['a', 'bucket'], 'seven'], order);
});

t.test('a damaged or changing database is an error', async (t) => {
  const changed = (at, value) => reader(database('little').fill(value, at, at + 1));
  await t.rejects(query(reader(Buffer.alloc(0))), { message: 'not a bbolt database' });
  await t.rejects(query(reader(database('big').subarray(0, 4 * PAGE))), { message: 'damaged' });
  await t.rejects(query(changed(3 * PAGE + 24, 3)), { message: 'damaged' }, 'a page that lists itself');
  let transaction = 0;
  await t.rejects(
    query((...range) => changed(PAGE + 64, ++transaction)(...range)),
    { message: 'kept changing' },
  );
});
