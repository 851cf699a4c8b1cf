import { once } from 'node:events';
import * as http from 'node:http';
import * as https from 'node:https';
import { createServer, type Socket } from 'node:net';
import { withPort } from '../../probes/address.ts';
import { BadInput, reasonOf } from '../../probes/errors.ts';
import type { Endpoint } from '../flags.ts';
import type { KeyPair } from './credentials.ts';
import type { Gate } from './gate.ts';

const IDLE_MS = 15_000;
const limits = {
  headersTimeout: 5000,
  requestTimeout: 5000,
  keepAliveTimeout: IDLE_MS,
  connectionsCheckingInterval: 1000,
};
/** The CPU time of a TLS handshake, roughly. */
const HANDSHAKE_MS = 2;

export interface Listener {
  url: string;
  port: number;
  useKeyPair(pair: KeyPair): void;
}

export async function listen({ host, port }: Endpoint, gate: Gate, pair?: KeyPair): Promise<Listener> {
  const handler: http.RequestListener = (request, response) => gate.ask(request, response);
  const server = pair
    ? https.createServer({ ...limits, ...pair, handshakeTimeout: limits.headersTimeout }, handler)
    : http.createServer(limits, handler);
  server.setTimeout(IDLE_MS);
  // A client such as nc closes its sending side at once, and must still get the answer that waits for its turn.
  Object.assign(server, { httpAllowHalfOpen: true });
  server.on(pair ? 'secureConnection' : 'connection', (socket: Socket) => gate.watch(socket.resume()));

  // The HTTP server is handed a connection only when the gate lets it in.
  const door = createServer({ pauseOnConnect: true, allowHalfOpen: true, noDelay: true }, (socket) =>
    gate.admit(socket, pair ? HANDSHAKE_MS : 0, () => server.emit('connection', socket)),
  );
  await once(door.listen(port, host), 'listening').catch((cause: unknown) => {
    throw new BadInput(`cannot listen on ${withPort(host, port)}: ${reasonOf(cause)}`, { cause });
  });
  // This starts the server's checks of its time limits.
  server.emit('listening');
  // A failed accept, as when descriptors run out, must not end the agent.
  door.on('error', () => undefined);
  const address = door.address();
  const bound = typeof address === 'object' && address ? address.port : port;
  return {
    url: `${pair ? 'https' : 'http'}://${withPort(host, bound)}`,
    port: bound,
    useKeyPair(next) {
      if (server instanceof https.Server) server.setSecureContext(next);
    },
  };
}
