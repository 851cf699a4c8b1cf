import ipaddr from 'ipaddr.js';
import type { SocketScope } from '../native-socket.ts';
import { ask, attribute, attributesIn, openNetlink } from '../net/netlink.ts';

/** The kernel lists entries in the order of a hash, so the first of a larger table are a fair sample. */
export const MAX_ENTRIES = 5000;
const MAX_KEPT = 300;
const RECENT_SECONDS = 30;

// From the kernel's nfnetlink_conntrack.h and nf_conntrack_common.h.
const GET_ENTRIES = 0x101;
const ANY_FAMILY = Buffer.alloc(4);
const field = { original: 1, reply: 2, status: 3, protocolInfo: 4, timeout: 7, statusMask: 26 };
const [SEEN_REPLY, ASSURED] = [2, 4];
const protocols: Record<number, 'tcp' | 'udp'> = { 6: 'tcp', 17: 'udp' };
/** By their numbers. A connection whose handshake is half done has neither failed nor worked. */
const tcpStates = [
  undefined,
  'syn_sent',
  undefined,
  'established',
  'fin_wait',
  'close_wait',
  'last_ack',
  'time_wait',
  'close',
];

/** The sysctls net.netfilter.nf_conntrack_NAME that say how long an idle entry lives. */
export const lifetimeNames = [
  ...tcpStates.flatMap((state) => (state ? `tcp_timeout_${state}` : [])),
  'udp_timeout',
  'udp_timeout_stream',
];

/** The connections from one address to one port, by the one that was used last. */
export interface Tracked {
  protocol: 'tcp' | 'udp';
  source: string;
  sport: number;
  address: string;
  port: number;
  /** Where they go after NAT. */
  server: string;
  serverPort: number;
  /** In whole seconds, rounded up: since the newest one's last packet, and since the oldest one's. */
  idle: number;
  longestIdle: number;
  count: number;
  /** It is UDP that has gone on for some time, with packets in both directions. */
  stream?: true | undefined;
}

export type Which = 'answered' | 'unanswered';

export interface TrackedList {
  entries: Tracked[];
  /** False when the table holds more than was read. */
  complete: boolean;
}

const inside = (bytes: Buffer | undefined): Map<number, Buffer> => attributesIn(bytes ?? Buffer.alloc(0));
const addressIn = (bytes: Buffer | undefined): string =>
  bytes?.length === 16 ? ipaddr.fromByteArray([...bytes]).toString() : (bytes?.join('.') ?? '');

function tupleOf(
  bytes: Buffer | undefined,
): Pick<Tracked, 'protocol' | 'source' | 'sport' | 'address' | 'port'> | undefined {
  const tuple = inside(bytes);
  const [ip, transport] = [inside(tuple.get(1)), inside(tuple.get(2))];
  const protocol = protocols[transport.get(1)?.readUInt8() ?? 0];
  return (
    protocol && {
      protocol,
      source: addressIn(ip.get(1) ?? ip.get(3)),
      sport: transport.get(2)?.readUInt16BE() ?? 0,
      address: addressIn(ip.get(2) ?? ip.get(4)),
      port: transport.get(3)?.readUInt16BE() ?? 0,
    }
  );
}

/**
 * The kernel tells only how long an entry has left. Each packet sets that back to the lifetime of its state, but for a
 * resent SYN: an attempt that began long ago is known only by its socket.
 */
function idleSeconds(fields: Map<number, Buffer>, lifetimes: Map<string, number>): number {
  const left = fields.get(field.timeout)?.readUInt32BE() ?? NaN;
  const state = inside(inside(fields.get(field.protocolInfo)).get(1))
    .get(1)
    ?.readUInt8();
  const udp = left > (lifetimes.get('udp_timeout') ?? 0) ? 'udp_timeout_stream' : 'udp_timeout';
  return (lifetimes.get(state === undefined ? udp : `tcp_timeout_${tcpStates[state] ?? ''}`) ?? NaN) - left;
}

function word(value: number): Buffer {
  const bytes = Buffer.alloc(4);
  bytes.writeUInt32BE(value);
  return bytes;
}

function listOf(kept: Map<string, Tracked>, whole: boolean): TrackedList {
  const entries = [...kept.values()].sort((a, b) => a.idle - b.idle).slice(0, MAX_KEPT);
  return { entries, complete: whole && kept.size <= MAX_KEPT };
}

/**
 * The recent TCP and UDP entries that have had an answer, and those that have not. With `only`, the kernel sends one
 * kind, and the other list is of no use. Ubuntu's kernels have no such list in /proc.
 */
export async function readTracked(
  scope: SocketScope,
  lifetimes: Map<string, number>,
  only?: Which,
): Promise<Record<Which, TrackedList>> {
  const wanted = word(only === 'answered' ? SEEN_REPLY : 0);
  const filter = only ? [attribute(field.status, wanted), attribute(field.statusMask, word(SEEN_REPLY))] : [];
  const kept = { answered: new Map<string, Tracked>(), unanswered: new Map<string, Tracked>() };
  let read = 0;
  const socket = await openNetlink('netfilter', scope);
  try {
    for await (const { body } of ask(socket, 'all', GET_ENTRIES, ANY_FAMILY, ...filter)) {
      if (++read > MAX_ENTRIES) break;
      const fields = attributesIn(body.subarray(ANY_FAMILY.length));
      const status = fields.get(field.status)?.readUInt32BE() ?? 0;
      const which = status & SEEN_REPLY ? 'answered' : 'unanswered';
      // Before Linux 5.15 the kernel ignores the filter.
      if (only && which !== only) continue;
      const idle = idleSeconds(fields, lifetimes);
      if (!(idle >= 0 && idle <= RECENT_SECONDS)) continue;
      const [original, reply] = [tupleOf(fields.get(field.original)), tupleOf(fields.get(field.reply))];
      if (!original || !reply) continue;
      const key = [original.protocol, original.source, original.address, original.port, reply.source].join(' ');
      const known = kept[which].get(key);
      const stream = (original.protocol === 'udp' && (status & ASSURED) !== 0) || undefined;
      const entry = { ...original, server: reply.source, serverPort: reply.sport, idle, stream };
      kept[which].set(key, {
        ...(known && known.idle <= idle ? known : entry),
        longestIdle: Math.max(idle, known?.longestIdle ?? 0),
        count: (known?.count ?? 0) + 1,
      });
    }
  } finally {
    socket.close();
  }
  const whole = read <= MAX_ENTRIES;
  return { answered: listOf(kept.answered, whole), unanswered: listOf(kept.unanswered, whole) };
}
