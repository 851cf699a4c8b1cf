import { setTimeout as sleep } from 'node:timers/promises';
import { Absent, codeOf } from '../../errors.ts';
import { CycleCache } from '../io/cache.ts';
import { stopwatch } from '../io/clock.ts';
import type { Disk } from '../io/disk.ts';
import { diskWithProc } from '../net/namespaces.ts';
import type { Cycle } from '../source.ts';
import { protocolCounter } from './protocol-counters.ts';
import { type CountedRule, packetsCounted } from './rule-counter.ts';
import { type StuckSocket, stuckSocketsAt } from './syn-sent.ts';
import { lifetimeNames, MAX_ENTRIES, readTracked, type TrackedList, type Which } from './tracked.ts';

export const SAMPLE_GAP_SECONDS = 2;
/** Two questions that come this close together are answered from one listing of a small conntrack table. */
const SAME_MOMENT_SECONDS = 0.25;
/** How a kernel that was built without conntrack's netlink interface refuses. */
const UNSUPPORTED = ['EINVAL', 'ENOENT', 'EOPNOTSUPP', 'ENOTSUP', 'EPROTONOSUPPORT'];

/** What the kernel shows of real traffic. A `sample` above 0 is a further reading, taken two seconds after the call. */
export interface ActivitySource {
  /** In the network namespace of this process, or else in the agent's own. It starts no child process. */
  stuckSockets(pid?: number): Promise<StuckSocket[]>;
  /** The node's conntrack entries of the last 30 s. */
  trackedConnections(which: Which, sample: number): Promise<TrackedList>;
  rulePackets(rule: CountedRule, sample: number): Promise<number | undefined>;
}

export function activitySource(): (cycle: Cycle) => ActivitySource {
  const seen = new CycleCache<{ resent: number | undefined; sockets: StuckSocket[] }>();
  return (cycle) => {
    seen.nextCycle();
    const { ownDisk, signal } = cycle;
    let proc: Promise<Disk> | undefined;
    const pause = (sample: number): Promise<void> =>
      sample > 0 ? sleep(SAMPLE_GAP_SECONDS * 1000, undefined, { signal }) : Promise.resolve();
    const setting = async (name: string): Promise<number> =>
      Number(await ownDisk.text(`/proc/sys/net/netfilter/nf_conntrack_${name}`));
    async function listTracked(only?: Which): Promise<Record<Which, TrackedList>> {
      const lifetimes = await Promise.all(lifetimeNames.map(async (name) => [name, await setting(name)] as const));
      return readTracked({ signal }, new Map(lifetimes), only).catch((error: unknown) => {
        throw UNSUPPORTED.includes(codeOf(error) ?? '')
          ? new Absent('this kernel cannot list its conntrack entries')
          : error;
      });
    }
    let both: { lists: ReturnType<typeof listTracked>; age: () => number } | undefined;

    return {
      async stuckSockets(pid) {
        const folder = `/proc/${pid ?? 'self'}/net`;
        const view = pid === undefined ? ownDisk : await (proc ??= diskWithProc(cycle));
        const resent = protocolCounter((await view.text(`${folder}/netstat`)) ?? '', 'TcpExt', 'TCPSynRetrans');
        // To list one namespace's sockets, the kernel walks those of all. So that waits until a SYN has been resent.
        const { sockets } = await seen.get(
          folder,
          async () => ({ resent, sockets: resent === 0 ? [] : await stuckSocketsAt(view, folder) }),
          (old) => resent !== undefined && old.resent === resent && old.sockets.length === 0,
        );
        return sockets;
      },
      async trackedConnections(which, sample) {
        await pause(sample);
        const count = await setting('count');
        // Asking would load the kernel's conntrack module.
        if (!(count > 0)) throw new Absent('this node tracks no connections');
        if (count > MAX_ENTRIES / 2) return (await listTracked(which))[which];
        // For each listing the kernel walks every bucket of the table, however few entries it holds.
        if (!both || both.age() > SAME_MOMENT_SECONDS) both = { lists: listTracked(), age: stopwatch() };
        return (await both.lists)[which];
      },
      async rulePackets(rule, sample) {
        await pause(sample);
        return packetsCounted(cycle, rule);
      },
    };
  };
}
