import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { Duplex } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import { connect as startTls } from 'node:tls';
import { familyOf } from '../../address.ts';
import { codeOf, messageOf } from '../../errors.ts';
import { trusting } from '../io/trust.ts';
import { type Line, type LineEnd, openLine } from './line.ts';
import { patiently, type Wait } from './patience.ts';

/** Long enough for the SYN that the kernel repeats after a second. */
export const CONNECT_SECONDS = 1.5;
export const ANSWER_SECONDS = 4;
/** Linux sends one ICMP error a second to each address, so the next call finds one to spare. */
const SIZES_SECONDS = 1.2;
/** Repeats are spread out a little, so that they do not fill a queue themselves. */
const SPACING_MS = 5;
const HEADER_BYTES = { ipv4: 28, ipv6: 48 };

export interface Aim {
  address: string;
  port: number;
  /** The file on the node of the namespace to send from. Without it, the node sends. */
  netns?: string | undefined;
  /** Tells repeats apart, because a snapshot holds one answer for each call. */
  attempt?: number;
}

export interface Knock {
  /** `refused` is a reset or a port-unreachable, which a firewall can send too. `stalled`: it opened, and then nothing came. */
  outcome: 'answered' | 'refused' | 'unreachable' | 'stalled' | 'timeout';
  seconds: number;
  /** With `unreachable`: the system error's code. */
  error?: string;
}

export type LookupResult = 'answered' | 'no such name' | 'server failure' | 'refused' | 'unreachable' | 'timeout';

export interface Lookup {
  result: LookupResult;
  seconds: number;
  /** How many records the answer holds. */
  records?: number;
}

/** Each method rejects with `Absent` for a cloud metadata address, and for a namespace that cannot be entered. */
export interface ProbeSource {
  /** One connection, with a TLS handshake if `tls` is set; or one datagram, which on port 53 is a query for the root. */
  knock(aim: Aim & Pick<LineEnd, 'protocol'> & { tls?: boolean }): Promise<Knock>;
  /** One query for the IPv4 address of `name`, from a port of its own, so that a Service spreads them. */
  askDns(aim: Aim & { overTcp?: true }, name: string): Promise<Lookup>;
  /**
   * Sends an IP packet of each size to a closed UDP port, the largest first, and returns the largest that was answered.
   * A packet that a route or a router refuses as too large is sent again at the size that it names, as TCP would do.
   */
  sendSizes(aim: Aim, sizes: number[]): Promise<number | undefined>;
}

const rounded = (wait: Wait): number => Number(wait.seconds().toFixed(4));

function failureOf(error: unknown, wait: Wait): Knock {
  const seconds = rounded(wait);
  if (wait.signal.aborted) return { outcome: 'timeout', seconds };
  const code = codeOf(error) ?? messageOf(error);
  // The agent's own want of files or memory says nothing of the network.
  if (['EMFILE', 'ENFILE', 'ENOMEM'].includes(code)) throw error;
  return code === 'ECONNREFUSED' ? { outcome: 'refused', seconds } : { outcome: 'unreachable', seconds, error: code };
}

/** An API server counts a bare connection as an error. Whatever comes back shows that both ways work. */
async function handshake(line: Line, wait: Wait): Promise<Knock> {
  const socket = new Duplex({
    write: (data: Buffer, _, done) => void line.send(data).then(() => done(), done),
    read() {
      const push = (data: Buffer): unknown => this.push(data.length > 0 ? data : null);
      line.receive().then(push, () => this.destroy());
    },
  });
  const seconds = rounded(wait);
  wait.extend(ANSWER_SECONDS);
  // Nothing is sent that needs a trusted peer.
  const tls = startTls({ socket, ...trusting(undefined), rejectUnauthorized: false }).on('error', () => undefined);
  await Promise.race(['secureConnect', 'close'].map((event) => once(tls, event))).catch(() => undefined);
  if (wait.signal.aborted) return { outcome: 'stalled', seconds };
  await new Promise((resolve) => tls.end(() => resolve(undefined)).destroyed && resolve(undefined));
  return { outcome: 'answered', seconds };
}

/** A header that asks for recursion, and one question of type A and class IN. */
function queryFor(name: string): Buffer {
  const labels = name.split('.').filter(Boolean);
  return Buffer.concat([
    randomBytes(2),
    Buffer.from([1, 0, 0, 1, 0, 0, 0, 0, 0, 0]),
    ...labels.flatMap((label) => [Buffer.from([Buffer.byteLength(label)]), Buffer.from(label)]),
    Buffer.from([0, 0, 1, 0, 1]),
  ]);
}

const responseCodes: Record<number, LookupResult> = { 0: 'answered', 3: 'no such name', 5: 'refused' };

async function exchange(line: Line, name: string, overTcp = false): Promise<Omit<Lookup, 'seconds'>> {
  const query = queryFor(name);
  // Over TCP each message starts with its length.
  const length = overTcp ? Buffer.of(query.length >> 8, query.length & 255) : Buffer.alloc(0);
  await line.connect();
  await line.send(Buffer.concat([length, query]));
  const answer = (await line.receive()).subarray(length.length);
  const isAnswer = answer.length >= 12 && answer.readUInt16BE(0) === query.readUInt16BE(0) && answer.readInt8(2) < 0;
  if (!isAnswer) return { result: 'server failure' };
  return { result: responseCodes[answer.readUInt8(3) & 15] ?? 'server failure', records: answer.readUInt16BE(6) };
}

/** Whether the packet that `sending` sends, or the smaller one that takes its place, gets an answer. */
async function isAnswered(line: Line, sending: Promise<void>, size: number, header: number): Promise<boolean> {
  try {
    await sending.then(() => line.receive());
    return true;
  } catch (error) {
    if (codeOf(error) !== 'EMSGSIZE') return codeOf(error) === 'ECONNREFUSED';
    const smaller = line.pathMtu?.() ?? size;
    return smaller >= size || isAnswered(line, line.send(Buffer.alloc(smaller - header)), smaller, header);
  }
}

async function largestAnswered(lines: { size: number; line: Line }[], header: number): Promise<number | undefined> {
  const answered: number[] = [];
  const waits: Promise<unknown>[] = [];
  for (const { size, line } of lines) {
    const sending = line.connect().then(() => line.send(Buffer.alloc(size - header)));
    const answer = isAnswered(line, sending, size, header).catch(() => false);
    waits.push(answer.then((came) => came && answered.push(size)));
    await sending.catch(() => undefined);
  }
  await waits[0];
  return answered.length > 0 ? Math.max(...answered) : undefined;
}

/** `allow` rejects an address that may not be dialled, and returns where this process finds the namespace. */
export function probeSource(cycle: AbortSignal, allow: (aim: Aim) => Promise<string | undefined>): ProbeSource {
  async function along<T>(
    aim: Aim,
    protocol: LineEnd['protocol'],
    use: (line: Line, wait: Wait) => Promise<T>,
  ): Promise<T> {
    const netns = await allow(aim);
    if (aim.attempt) await sleep((aim.attempt % 30) * SPACING_MS);
    return patiently(CONNECT_SECONDS, cycle, async (wait) =>
      use(await openLine({ ...aim, protocol }, netns, wait.signal), wait),
    );
  }
  return {
    knock: (aim) =>
      along(aim, aim.protocol, async (line, wait) => {
        try {
          await line.connect();
          if (aim.tls) return await handshake(line, wait);
          if (aim.protocol === 'udp') {
            await line.send(aim.port === 53 ? queryFor('.') : Buffer.alloc(1));
            await line.receive();
          }
          return { outcome: 'answered', seconds: rounded(wait) };
        } catch (error) {
          return failureOf(error, wait);
        }
      }),
    askDns: (aim, name) =>
      along(aim, aim.overTcp ? 'tcp' : 'udp', (line, wait) =>
        exchange(line, name, aim.overTcp).then(
          (answer) => ({ ...answer, seconds: rounded(wait) }),
          (error: unknown): Lookup => {
            const { outcome, seconds } = failureOf(error, wait);
            return { result: outcome === 'timeout' ? outcome : 'unreachable', seconds };
          },
        ),
      ),
    async sendSizes(aim, sizes) {
      const netns = await allow(aim);
      return patiently(SIZES_SECONDS, cycle, async ({ signal }) => {
        const open = async (size: number): Promise<{ size: number; line: Line }> => ({
          size,
          line: await openLine({ ...aim, protocol: 'udp' }, netns, signal),
        });
        const lines = await Promise.all(sizes.toSorted((a, b) => b - a).map(open));
        return largestAnswered(lines, HEADER_BYTES[familyOf(aim.address)]);
      });
    },
  };
}
