import { closeSync, constants as fileFlags, openSync } from 'node:fs';
import { constants, endianness } from 'node:os';
import { getSystemErrorMap, getSystemErrorName } from 'node:util';
import ipaddr from 'ipaddr.js';
import type { Family } from '../address.ts';
import { Absent } from '../errors.ts';
import { refuseMetadata } from './io/dial-guard.ts';
import { native } from './native.ts';

// Linux gives these the same numbers on amd64, arm64, ppc64le and s390x.
const families = { ipv4: 2, ipv6: 10, netlink: 16 };
const types = { stream: 1, datagram: 2, raw: 3 };
const [READABLE, WRITABLE] = [1, 2];
const ADDRESS_BYTES = 28;

const isLittle = endianness() === 'LE';

/** A number as the CPU stores it, which is how the kernel wants all but ports, addresses and netfilter's values. */
export function hostBytes(value: number, size: 2 | 4): Buffer {
  const bytes = Buffer.alloc(size);
  bytes[isLittle ? 'writeUIntLE' : 'writeUIntBE'](value, 0, size);
  return bytes;
}

export function hostNumber(bytes: Buffer, offset: number, size: 2 | 4): number {
  if (size === 2) return isLittle ? bytes.readUInt16LE(offset) : bytes.readUInt16BE(offset);
  return isLittle ? bytes.readUInt32LE(offset) : bytes.readUInt32BE(offset);
}

export interface Endpoint {
  address: string;
  port: number;
}

export interface SocketKind {
  family: Family | 'netlink';
  type: keyof typeof types;
  /** The default is TCP for a stream and UDP for datagrams. ICMP is 1, and ICMPv6 is 58. */
  protocol?: number;
}

export interface SocketScope {
  /** Closes the socket. Whatever waits on it then rejects with the signal's reason. */
  signal: AbortSignal;
  /** The file of a network namespace, as this process sees it. The default is the agent's own namespace. */
  netns?: string | undefined;
}

function encode(endpoint: Endpoint | Buffer): Buffer {
  if (Buffer.isBuffer(endpoint)) return endpoint;
  const address = ipaddr.parse(endpoint.address);
  const bytes = Buffer.alloc(ADDRESS_BYTES);
  bytes.set(hostBytes(families[address.kind()], 2));
  bytes.writeUInt16BE(endpoint.port, 2);
  bytes.set(address.toByteArray(), address.kind() === 'ipv4' ? 4 : 8);
  return bytes;
}

function decode(bytes: Buffer): Endpoint | undefined {
  const family = hostNumber(bytes, 0, 2);
  if (family !== families.ipv4 && family !== families.ipv6) return undefined;
  const address = family === families.ipv4 ? bytes.subarray(4, 8) : bytes.subarray(8, 24);
  return { address: ipaddr.fromByteArray([...address]).toString(), port: bytes.readUInt16BE(2) };
}

function destination(to: Endpoint): Buffer {
  refuseMetadata(ipaddr.process(to.address).toString());
  return encode(to);
}

const systemErrors = getSystemErrorMap();

/** An error with the `code` and `errno` that Node's own have. */
export function systemError(call: string, errno: number): Error {
  const code = getSystemErrorName(errno);
  return Object.assign(new Error(`${call}: ${systemErrors.get(errno)?.[1] ?? code}`), { code, errno });
}

function checked(call: string, result: number): number {
  if (result < 0) throw systemError(call, result);
  return result;
}

function openDescriptor({ family, type, protocol = 0 }: SocketKind, netns?: string): number {
  const calls = native();
  const file = netns === undefined ? undefined : openSync(netns, fileFlags.O_NONBLOCK);
  try {
    const fd = calls.open(families[family], types[type], protocol, file ?? -1);
    if (file !== undefined && fd === -constants.errno.EPERM)
      throw new Absent('entering another network namespace takes the SYS_ADMIN capability');
    return checked('opening a socket', fd);
  } finally {
    if (file !== undefined) closeSync(file);
  }
}

const [EAGAIN, EALREADY, EINPROGRESS] = [-11, -114, -115];
let inbox: Buffer | undefined;

/** A socket of any kind, in any network namespace. It lives until `close`, or until its signal aborts. */
export class NativeSocket {
  readonly #descriptor: number;
  readonly #watcher: object;
  readonly #signal: AbortSignal;
  #waiting: { events: number; wake: () => void }[] = [];
  #closed = false;

  /** Rejects with `Absent` without the native module, and where the agent may not enter `netns`. */
  static open(kind: SocketKind, { signal, netns }: SocketScope): Promise<NativeSocket> {
    return new Promise((resolve) => {
      signal.throwIfAborted();
      resolve(new NativeSocket(openDescriptor(kind, netns), signal));
    });
  }

  private constructor(fd: number, signal: AbortSignal) {
    const watcher = native().watch(fd, () => this.#wake());
    if (typeof watcher === 'number') throw systemError('watching a socket', watcher);
    this.#descriptor = fd;
    this.#watcher = watcher;
    this.#signal = signal;
    signal.addEventListener('abort', this.close);
  }

  readonly close = (): void => {
    if (this.#closed) return;
    this.#closed = true;
    this.#signal.removeEventListener('abort', this.close);
    native().close(this.#watcher);
    this.#wake();
  };

  /** A buffer is passed on as it is, for an address that is not IP. */
  bind(address: Endpoint | Buffer): void {
    checked('bind', native().bind(this.#fd, encode(address)));
  }

  async connect(to: Endpoint): Promise<void> {
    const address = destination(to);
    // Asked again, Linux tells how the first attempt has ended.
    for (;;) {
      const result = native().connect(this.#fd, address);
      if (result === 0) return;
      if (result !== EINPROGRESS && result !== EALREADY) throw systemError('connect', result);
      await this.#ready(WRITABLE);
    }
  }

  local(): Endpoint | undefined {
    const address = Buffer.alloc(ADDRESS_BYTES);
    checked('getsockname', native().name(this.#fd, address));
    return decode(address);
  }

  setOption(level: number, name: number, value: number | Buffer): void {
    const bytes = typeof value === 'number' ? hostBytes(value, 4) : value;
    checked('setsockopt', native().setOption(this.#fd, level, name, bytes));
  }

  /** An option that is an integer. */
  option(level: number, name: number): number {
    return hostNumber(this.optionBytes(level, name, 4), 0, 4);
  }

  optionBytes(level: number, name: number, size: number): Buffer {
    const value = Buffer.alloc(size);
    checked('getsockopt', native().getOption(this.#fd, level, name, value));
    return value;
  }

  /** Resolves when the kernel has taken all of `data`. */
  async send(data: Buffer, to?: Endpoint): Promise<void> {
    const address = to && destination(to);
    let rest = data;
    do {
      let sent: number;
      while ((sent = native().send(this.#fd, rest, address)) === EAGAIN) await this.#ready(WRITABLE);
      rest = rest.subarray(checked('send', sent));
    } while (rest.length > 0);
  }

  /** The next datagram, or the next bytes of a stream, which are none at its end. A raw IPv4 socket gives the IP header too. */
  async receive(): Promise<{ data: Buffer; from: Endpoint | undefined }> {
    const from = Buffer.alloc(ADDRESS_BYTES);
    inbox ??= Buffer.allocUnsafeSlow(2 ** 16);
    let size: number;
    while ((size = native().receive(this.#fd, inbox, from)) === EAGAIN) await this.#ready(READABLE);
    return { data: Buffer.from(inbox.subarray(0, checked('receive', size))), from: decode(from) };
  }

  /** Throws away all that has arrived, with no wait, and returns whether there was anything. */
  discard(): boolean {
    const [data, from] = [Buffer.alloc(1), Buffer.alloc(ADDRESS_BYTES)];
    for (let count = 0; ; count++) {
      const size = native().receive(this.#fd, data, from);
      if (size === EAGAIN) return count > 0;
      if (size !== -constants.errno.ENOBUFS) checked('receive', size);
    }
  }

  /** After `close`, the number may belong to another file. */
  get #fd(): number {
    this.#signal.throwIfAborted();
    if (this.#closed) throw new Error('the socket is closed');
    return this.#descriptor;
  }

  #ready(events: number): Promise<void> {
    return new Promise((wake) => {
      this.#waiting.push({ events, wake });
      const all = this.#waiting.reduce((sum, it) => sum | it.events, 0);
      checked('poll', native().arm(this.#watcher, all));
    });
  }

  #wake(): void {
    for (const { wake } of this.#waiting.splice(0)) wake();
  }
}
