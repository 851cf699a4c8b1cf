import { statSync } from 'node:fs';
import { endianness } from 'node:os';
import pLimit from 'p-limit';
import { fromNumber } from '../../address.ts';
import { obtain, whileSame } from '../../memoized.ts';
import type { Disk } from '../io/disk.ts';
import type { Cycle } from '../source.ts';

/** What /proc shows of a network namespace, with no child process. */
export interface Glance {
  /** Without loopback and link-local ones. */
  addresses: string[];
  /** The next hop of each default route: `0.0.0.0` or `::` for one that has none. */
  gateways: string[];
  /** The MAC addresses of its permanent IPv4 neighbours. */
  fixedMacs: string[];
}

/** A network namespace other than the node's own. */
export interface Namespace {
  /** Its file on the node: the name that the runtime gave it, or else one below /proc. */
  path: string;
  /** A process in it. A namespace without one has no `glance` either. */
  pid?: number;
  glance?: Glance;
}

const NAMED = ['/run/netns', '/var/run/netns'];
const PARALLEL_READS = 8;

const showsProcesses = whileSame(async (disk: Disk) =>
  (await disk.list('/proc'))?.some(({ name }) => /^\d+$/.test(name)),
);

/** A host root without /proc leaves the agent's own, which shows the node's processes under hostPID. */
export async function diskWithProc({ disk, ownDisk }: Cycle): Promise<Disk> {
  return (await showsProcesses(disk)) ? disk : ownDisk;
}

/** These files never wait for a process, and thousands are far cheaper to look at in turn. */
function identityOf(file: string): string | undefined {
  try {
    const { dev, ino } = statSync(file);
    return `${dev}:${ino}`;
  } catch {
    return undefined;
  }
}

const rowsOf = (text = ''): string[][] => text.split('\n').flatMap((line) => (line ? [line.trim().split(/\s+/)] : []));
const ipv6Of = (hex = '0'): string => fromNumber(BigInt(`0x${hex}`), 'ipv6');
/** The kernel prints it as a number of the CPU's. */
const ipv4Of = (hex = ''): string =>
  Buffer.from(hex, 'hex')[endianness() === 'LE' ? 'reverse' : 'subarray']().join('.');

async function glanceAt(disk: Disk, pid: number): Promise<Glance | undefined> {
  const read = (name: string): Promise<string | undefined> => disk.text(`/proc/${pid}/net/${name}`);
  const [trie, inet6, routes, arp] = await Promise.all(['fib_trie', 'if_inet6', 'route', 'arp'].map(read));
  if (trie === undefined || routes === undefined || arp === undefined) return undefined;
  const ipv4 = trie.match(/(?<=\|-- )(?!127\.)\S+(?=\n(?: +\/32 .*\n)*? +\/32 host LOCAL)/g) ?? [];
  const ipv6 = rowsOf(inet6).flatMap(([address, , , scope]) => (scope === '00' ? ipv6Of(address) : []));
  const routes6 = ipv6.length > 0 ? await read('ipv6_route') : undefined;
  return {
    addresses: [...new Set([...ipv4, ...ipv6])],
    gateways: [
      ...rowsOf(routes).flatMap((row) => (row[0] !== '*' && row[7] === '00000000' ? ipv4Of(row[2]) : [])),
      ...rowsOf(routes6).flatMap((row) => (row[9] !== 'lo' && row[1] === '00' ? ipv6Of(row[4]) : [])),
    ],
    fixedMacs: rowsOf(arp).flatMap(([, , flags, mac = '']) => (flags === '0x6' ? mac : [])),
  };
}

/** The path of each namespace that a runtime has named, by its identity. */
async function namedSpaces(disk: Disk): Promise<Map<string, string>> {
  const device = identityOf('/proc/self/ns/net')?.split(':')[0];
  const named = new Map<string, string>();
  for (const folder of NAMED) {
    const found = await disk.locate(folder);
    // The second is nearly always a symlink to the first.
    if (found?.path !== folder && NAMED.includes(found?.path ?? '')) continue;
    for (const { name } of (await disk.list(folder)) ?? []) {
      // Without mount propagation the agent sees only the empty file under the namespace.
      const id = found && identityOf(`${found.real}/${name}`);
      if (id !== undefined && id.split(':')[0] === device && !named.has(id)) named.set(id, `${folder}/${name}`);
    }
  }
  named.delete(identityOf('/proc/self/ns/net') ?? '');
  return named;
}

/** Process ids start again from the bottom when they run out, so those above the latest one are the older ones. */
export const youngestFirst = (pids: number[], latest: number): number[] =>
  pids.toSorted((a, b) => Number(a > latest) - Number(b > latest) || b - a);

export async function listNamespaces(cycle: Cycle): Promise<Namespace[]> {
  const [disk, named] = await Promise.all([diskWithProc(cycle), namedSpaces(cycle.disk)]);
  const proc = (await disk.locate('/proc'))?.real ?? '/proc';
  const pids = ((await disk.list('/proc')) ?? []).map(({ name }) => Number(name)).filter(Number.isInteger);
  // Files under /proc/PID/net have one inode per network namespace, and unlike ns/net they need no ptrace right.
  const inodeOf = (folder: string): string | undefined => identityOf(`${folder}/net/dev`)?.split(':')[1];
  const latest = Number((await disk.text('/proc/loadavg'))?.split(' ')[4]);
  const members = new Map<string | undefined, number[]>();
  for (const pid of youngestFirst(pids, latest).reverse())
    obtain(members, inodeOf(`${proc}/${pid}`), () => []).push(pid);
  members.delete(undefined);
  members.delete(inodeOf('/proc/self'));

  async function look([pid, ...others]: number[]): Promise<Namespace[]> {
    if (pid === undefined) return [];
    const id = identityOf(`${proc}/${pid}/ns/net`) ?? '';
    // One namespace with a huge routing table must not cost the list of the others.
    const glance = await glanceAt(disk, pid).catch(() => undefined);
    // Once the ids have gone all the way round, the process that seems oldest may be a tool that has just ended.
    if (!glance && others.length > 0 && inodeOf(`${proc}/${pid}`) === undefined) return look(others);
    const path = named.get(id) ?? `/proc/${pid}/ns/net`;
    named.delete(id);
    return [{ path, pid, glance }];
  }
  const limit = pLimit(PARALLEL_READS);
  const inhabited = [...members.values()].sort(([a = 0], [b = 0]) => a - b).map((all) => limit(look, all));
  return [...(await Promise.all(inhabited)).flat(), ...[...named.values()].map((path) => ({ path }))];
}
