import { createSocket } from 'node:dgram';
import { on, once } from 'node:events';
import { connect } from 'node:net';
import { type Family, familyOf } from '../../address.ts';
import { Absent, codeOf, messageOf } from '../../errors.ts';
import { NativeSocket } from '../native-socket.ts';

/** A socket for one peer, on the node or in another namespace. It closes when its signal aborts. */
export interface Line {
  connect(): Promise<void>;
  send(data: Buffer): Promise<void>;
  /** The next datagram, or the next bytes of a stream, which are none at its end. */
  receive(): Promise<Buffer>;
  /** The largest packet that the sender believes the way to carry. A line that may send fragments does not tell. */
  pathMtu?(): number;
}

export interface LineEnd {
  address: string;
  port: number;
  protocol: 'tcp' | 'udp';
}

/** The level and name of IP_MTU_DISCOVER and IPV6_MTU_DISCOVER, and the value that forbids fragments. */
const noFragments = { ipv4: [0, 10, 2], ipv6: [41, 23, 2] } as const;
/** The level and name of IP_MTU and IPV6_MTU. */
const knownMtu: Record<Family, [number, number]> = { ipv4: [0, 14], ipv6: [41, 24] };

async function lineIn(netns: string, { address, port, protocol }: LineEnd, signal: AbortSignal): Promise<Line> {
  const family = familyOf(address);
  const type = protocol === 'tcp' ? 'stream' : 'datagram';
  const socket = await NativeSocket.open({ family, type }, { signal, netns }).catch((cause: unknown) => {
    if (!['EPERM', 'EACCES', 'ENOENT', 'ESRCH', 'EINVAL'].includes(codeOf(cause) ?? '')) throw cause;
    throw new Absent(`the pod's network namespace cannot be entered (${messageOf(cause)})`, { cause });
  });
  const [level, name, value] = noFragments[family];
  socket.setOption(level, name, value);
  return {
    connect: () => socket.connect({ address, port }),
    send: (data) => socket.send(data),
    receive: async () => (await socket.receive()).data,
    pathMtu: () => socket.option(...knownMtu[family]),
  };
}

/** Each call of the result gives the socket's next data, or rejects with its error. */
function reader(socket: NodeJS.EventEmitter, event: string, signal: AbortSignal): Line['receive'] {
  const events: AsyncIterator<unknown[], undefined> = on(socket, event, { signal, close: ['end'] });
  // An error after the reader has ended must not end the process.
  socket.on('error', () => undefined);
  return async () => {
    const data = (await events.next()).value?.[0];
    return Buffer.isBuffer(data) ? data : Buffer.alloc(0);
  };
}

const sent = (send: (done: (error?: Error | null) => void) => void): Promise<void> =>
  new Promise((resolve, reject) => send((error) => (error ? reject(error) : resolve())));

function ownLine({ address, port, protocol }: LineEnd, signal: AbortSignal): Line {
  if (protocol === 'tcp') {
    const socket = connect({ host: address, port, signal });
    return {
      async connect() {
        await once(socket, 'connect');
      },
      send: (data) => sent((done) => socket.write(data, done)),
      receive: reader(socket, 'data', signal),
    };
  }
  const socket = createSocket({ type: familyOf(address) === 'ipv4' ? 'udp4' : 'udp6', signal });
  return {
    async connect() {
      socket.connect(port, address);
      await once(socket, 'connect', { signal });
    },
    send: (data) => sent((done) => socket.send(data, done)),
    receive: reader(socket, 'message', signal),
  };
}

/** Only another namespace needs the native module. Rejects with `Absent` when that namespace cannot be used. */
export async function openLine(to: LineEnd, netns: string | undefined, signal: AbortSignal): Promise<Line> {
  return netns === undefined ? ownLine(to, signal) : lineIn(netns, to, signal);
}
