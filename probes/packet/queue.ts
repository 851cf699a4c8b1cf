import { type Action, type Statement, Unknown } from './statement.ts';

/** Of each queue that a program is bound to, by its number: whether that program keeps up. */
export type Queues = Map<number, boolean>;

/** The kernel's counters never go back, so a few packets lost long ago must not count for good. */
const MOST_LOST = 0.001;
const MOST_WAITING = 256;

/** Takes /proc/net/netfilter/nfnetlink_queue, which is missing until the module is loaded. */
export function parseQueues(text = ''): Queues {
  const rows = text.split('\n').flatMap((line) => (line.trim() ? [line.trim().split(/\s+/).map(Number)] : []));
  return new Map(
    rows.map(([number = 0, , waiting = 0, , , full = 0, unread = 0, queued = 0]) => [
      number,
      waiting <= MOST_WAITING && full + unread <= queued * MOST_LOST,
    ]),
  );
}

const accept: Action = { kind: 'accept' };
const drop: Action = { kind: 'drop', why: 'no program is bound to this queue' };

/** A program that keeps up is taken to accept. `range` is missing where the rule computes the queue's number. */
export function queue(range: [first: number, last: number] | undefined, bypass: boolean): Statement {
  const either = (why: string): Unknown => new Unknown(why, [accept, { kind: 'drop' }]);
  return ({ queues }) => {
    if (!queues || !range) return bypass ? accept : either('a program decides on the packets in this queue');
    const [first, last] = range;
    const bound = [...queues].filter(([number]) => first <= number && number <= last);
    if (bound.some(([, keepsUp]) => !keepsUp)) return either('the program of this queue loses packets');
    if (bypass || bound.length > last - first) return accept;
    return bound.length === 0 ? drop : either('only some of these queues have a program');
  };
}
