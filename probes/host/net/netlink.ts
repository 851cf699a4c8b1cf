import { createHash, type Hash } from 'node:crypto';
import { setImmediate as letOthersRun } from 'node:timers/promises';
import { hostBytes, hostNumber, NativeSocket, type SocketScope, systemError } from '../native-socket.ts';

const protocols = { route: 0, diagnostics: 4, netfilter: 12 };
const [ERROR, DONE] = [2, 3];
const [REQUEST, ACKNOWLEDGE, DUMP] = [0x1, 0x4, 0x300];
const [SOL_NETLINK, ADD_MEMBERSHIP] = [270, 1];
const HEADER_BYTES = 16;
/** The two bits above it say that a value is nested, or in network order. */
const ATTRIBUTE_TYPE = 0x3fff;

export interface NetlinkMessage {
  type: number;
  flags: number;
  /** In a notification, the netlink port of the socket that asked for the change. It is 0 for the kernel. */
  port: number;
  body: Buffer;
}

const aligned = (size: number): number => (size + 3) & ~3;

export function attribute(type: number, value: Buffer | string): Buffer {
  const bytes = typeof value === 'string' ? Buffer.from(`${value}\0`) : value;
  return Buffer.concat([hostBytes(4 + bytes.length, 2), hostBytes(type, 2), bytes], aligned(4 + bytes.length));
}

/** The attributes in `bytes`, by type. Of two with one type, the last is kept. */
export function attributesIn(bytes: Buffer): Map<number, Buffer> {
  const found = new Map<number, Buffer>();
  for (let at = 0; at + 4 <= bytes.length;) {
    const size = hostNumber(bytes, at, 2);
    if (size < 4) break;
    found.set(hostNumber(bytes, at + 2, 2) & ATTRIBUTE_TYPE, bytes.subarray(at + 4, at + size));
    at += aligned(size);
  }
  return found;
}

/** The value of an attribute that is a C string. */
export const textOf = (value: Buffer | undefined): string | undefined => value?.toString().split('\0', 1)[0];

export function messagesIn(datagram: Buffer): NetlinkMessage[] {
  const messages: NetlinkMessage[] = [];
  for (let at = 0; at + HEADER_BYTES <= datagram.length;) {
    const size = hostNumber(datagram, at, 4);
    if (size < HEADER_BYTES) break;
    messages.push({
      type: hostNumber(datagram, at + 4, 2),
      flags: hostNumber(datagram, at + 6, 2),
      port: hostNumber(datagram, at + 12, 4),
      body: datagram.subarray(at + HEADER_BYTES, at + size),
    });
    at += aligned(size);
  }
  return messages;
}

export function openNetlink(protocol: keyof typeof protocols, scope: SocketScope): Promise<NativeSocket> {
  return NativeSocket.open({ family: 'netlink', type: 'raw', protocol: protocols[protocol] }, scope);
}

/** A socket to which the kernel sends the notifications of these groups. */
export async function subscribe(
  protocol: keyof typeof protocols,
  groups: number[],
  scope: SocketScope,
): Promise<NativeSocket> {
  const socket = await openNetlink(protocol, scope);
  try {
    socket.bind(Buffer.concat([hostBytes(16, 2)], 12));
    for (const group of groups) socket.setOption(SOL_NETLINK, ADD_MEMBERSHIP, group);
    return socket;
  } catch (error) {
    socket.close();
    throw error;
  }
}

function request(how: 'one' | 'all', type: number, body: Buffer): Buffer {
  const flags = REQUEST | (how === 'all' ? DUMP : ACKNOWLEDGE);
  return Buffer.concat([
    hostBytes(HEADER_BYTES + body.length, 4),
    hostBytes(type, 2),
    hostBytes(flags, 2),
    Buffer.alloc(8),
    body,
  ]);
}

/** Whether this message ends an answer. It throws if the message holds an error. */
function isLast(type: number, body: Buffer): boolean {
  if (type !== ERROR && type !== DONE) return false;
  const errno = hostNumber(body, 0, 4) | 0;
  if (errno < 0) throw systemError('netlink', errno);
  return true;
}

/** Asks the kernel for one object, or for all that match, and rejects with its errno. Ask one thing at a time. */
export async function* ask(
  socket: NativeSocket,
  how: 'one' | 'all',
  type: number,
  ...parts: Buffer[]
): AsyncGenerator<NetlinkMessage> {
  await socket.send(request(how, type, Buffer.concat(parts)));
  for (;;) {
    for (const message of messagesIn((await socket.receive()).data)) {
      if (isLast(message.type, message.body)) return;
      yield message;
    }
    // The next part of a dump is always ready, so a long one would keep the HTTP server waiting.
    await letOthersRun();
  }
}

async function hashDump(socket: NativeSocket, hash: Hash): Promise<void> {
  for (;;) {
    const { data } = await socket.receive();
    let last = 0;
    // The socket's port is in every message, and is another each time.
    for (let at = 0; at < data.length; at += aligned(Math.max(HEADER_BYTES, hostNumber(data, at, 4))))
      data.writeUInt32LE(0, (last = at) + 12);
    hash.update(data);
    if (isLast(hostNumber(data, last + 4, 2), data.subarray(last + HEADER_BYTES))) return;
    await letOthersRun();
  }
}

/** A hash of everything of some kinds, such as all routes. It decodes nothing, and so costs little more than the kernel's work. */
export async function digestOf(
  scope: SocketScope,
  protocol: keyof typeof protocols,
  types: number[],
  header: Buffer,
): Promise<string> {
  const [socket, hash] = [await openNetlink(protocol, scope), createHash('sha256')];
  try {
    for (const type of types) await socket.send(request('all', type, header)).then(() => hashDump(socket, hash));
    return hash.digest('base64');
  } finally {
    socket.close();
  }
}
