// Stands between clients and the HTTP server, so that none takes more than its share of the agent's CPU or memory.
import type { IncomingMessage, RequestListener, ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import { isLoopback } from '../../probes/address.ts';
import { obtain } from '../../probes/memoized.ts';
import { Turns } from './turns.ts';

export const HEALTH_ROUTES = ['/healthz', '/readyz'];

const MAX_CONNECTIONS = 256;
/** These are not read yet, so each costs little more than its descriptor. */
const MAX_WAITING_CONNECTIONS = 1024;
const MAX_PIPELINED = 16;
/** No request has a body, and Node refuses a head of more than 16 KiB. */
const MAX_REQUEST_BYTES = 32 * 1024;
/** A piece counts as at least this, so that a request cannot come a byte at a time. */
const MIN_PIECE_BYTES = 128;
const ANSWER_MS = 15_000;
/** Sending is charged like CPU time, which bounds what can pile up for clients that do not read. */
const BYTES_PER_MS = 20_000;
/** The kubelet's probes come over loopback. Their connection and their request each wait no longer than this. */
const PROBE_PATIENCE_MS = 150;

interface Connection {
  socket: Socket;
  client: string;
  asked: boolean;
  unparsedBytes: number;
  /** The first is being answered, or waits for its turn. */
  requests: [IncomingMessage, ServerResponse][];
  withdraw?: () => void;
}

// A request over TLS comes with another socket object than its connection did, but between the same ends.
const endsOf = (socket: Socket): string =>
  [socket.localAddress, socket.localPort, socket.remoteAddress, socket.remotePort].join(' ');

/**
 * Refusing the newest connection would let idle clients shut out the kubelet's probe, so an old one makes room. It is
 * taken from the address that has most, and there from those that have made a request or have not, whichever are more.
 */
function makeRoom(connections: Map<string, Connection>): void {
  const groups = new Map<string, Connection[]>();
  for (const it of connections.values()) obtain(groups, it.client, () => []).push(it);
  const [most = []] = [...groups.values()].sort((a, b) => b.length - a.length);
  const fromAskers = most.filter(({ asked }) => asked).length * 2 >= most.length;
  const [ends, oldest] =
    [...connections].find(([, it]) => it.client === most[0]?.client && it.asked === fromAskers) ?? [];
  connections.delete(ends ?? '');
  oldest?.socket.destroy();
}

function holdsTooManyRequests(piece: Buffer): boolean {
  return piece.toString('latin1').split(/\n\r?\n/, MAX_PIPELINED + 2).length > MAX_PIPELINED + 1;
}

export class Gate {
  readonly #handler: RequestListener;
  readonly #turns = new Turns();
  readonly #waiting = new Map<string, Connection>();
  readonly #open = new Map<string, Connection>();

  constructor(handler: RequestListener) {
    this.#handler = handler;
  }

  /** Takes a new, paused connection, and calls `serve` when it is its turn. A handshake costs `setUpMs` later on. */
  admit(socket: Socket, setUpMs: number, serve: () => void): void {
    const [ends, client] = [endsOf(socket), socket.remoteAddress];
    socket.on('error', () => undefined);
    if (client === undefined) return void socket.destroy();
    const connection: Connection = { socket, client, asked: false, unparsedBytes: 0, requests: [] };
    socket.once('close', () => {
      connection.withdraw?.();
      for (const all of [this.#waiting, this.#open]) if (all.get(ends) === connection) all.delete(ends);
    });
    const open = (): void => {
      if (!this.#waiting.delete(ends)) return;
      if (this.#open.size >= MAX_CONNECTIONS) makeRoom(this.#open);
      this.#open.set(ends, connection);
      serve();
    };
    if (this.#waiting.size >= MAX_WAITING_CONNECTIONS) makeRoom(this.#waiting);
    this.#waiting.set(ends, connection);
    connection.withdraw = this.#turns.add(client, open, {
      extraMs: setUpMs,
      patienceMs: isLoopback(client) ? PROBE_PATIENCE_MS : undefined,
    });
  }

  /** Looks at what a client sends before the HTTP parser does. */
  watch(socket: Socket): void {
    const connection = this.#open.get(endsOf(socket));
    if (!connection) return void socket.destroy();
    socket.prependListener('data', (piece: Buffer) => {
      connection.unparsedBytes += Math.max(piece.length, MIN_PIECE_BYTES);
      if (connection.unparsedBytes <= MAX_REQUEST_BYTES && !holdsTooManyRequests(piece)) return;
      socket.destroy();
      // The parser still gets this piece, and would build thousands of requests from it. Zeros stop it at once.
      piece.fill(0);
    });
  }

  /** A connection's requests are answered one at a time, each when the last has been sent. */
  ask(request: IncomingMessage, response: ServerResponse): void {
    const ends = endsOf(request.socket);
    const connection = this.#open.get(ends);
    if (!connection || connection.requests.length >= MAX_PIPELINED) return void request.socket.destroy();
    // The connections that have asked most lately are the last to make room.
    this.#open.delete(ends);
    this.#open.set(ends, Object.assign(connection, { asked: true, unparsedBytes: 0 }));
    if (connection.requests.push([request, response]) === 1) this.#answerNext(connection);
  }

  #answerNext(connection: Connection): void {
    const { client, requests } = connection;
    const [request, response] = requests[0] ?? [];
    if (!request || !response || request.socket.destroyed) return;
    const { socket } = request;
    const isProbe = isLoopback(client) && HEALTH_ROUTES.includes(request.url ?? '');
    const answer = (): void => {
      const sent = socket.bytesWritten;
      const timer = setTimeout(() => socket.destroy(), ANSWER_MS);
      response.once('close', () => {
        clearTimeout(timer);
        requests.shift();
        this.#answerNext(connection);
      });
      this.#handler(request, response);
      if (!isProbe) setImmediate(() => this.#turns.charge(Math.max(0, socket.bytesWritten - sent || 0) / BYTES_PER_MS));
    };
    connection.withdraw = this.#turns.add(client, answer, { patienceMs: isProbe ? PROBE_PATIENCE_MS : undefined });
  }
}
