import { once } from 'node:events';
import * as http from 'node:http';
import * as https from 'node:https';
import type { Socket } from 'node:net';
import { withPort } from '../../probes/address.ts';
import { BadInput, reasonOf } from '../../probes/errors.ts';
import type { Endpoint } from '../flags.ts';
import type { KeyPair } from './credentials.ts';

const MAX_CONNECTIONS = 256;
const limits = { headersTimeout: 5000, requestTimeout: 5000, connectionsCheckingInterval: 1000 };
const IDLE_MS = 15_000;

export interface Listener {
  url: string;
  port: number;
  useKeyPair(pair: KeyPair): void;
}

/**
 * Refusing the newest connection would let idle clients shut out the kubelet's probe, so an old one makes room. It is
 * taken from those that have made a request or from those that have not, whichever are more.
 */
function limitConnections(server: http.Server): void {
  // A request over TLS comes with another socket object than its connection did, but from the same peer.
  const peerOf = ({ remoteAddress, remotePort }: Socket): string => `${remoteAddress ?? ''} ${remotePort ?? ''}`;
  const silent = new Map<string, Socket>();
  const served = new Map<string, Socket>();
  const forget = (peer: string): boolean => silent.delete(peer) || served.delete(peer);
  server.on('connection', (socket) => {
    const peer = peerOf(socket);
    silent.set(peer, socket);
    socket.once('close', () => forget(peer));
    if (silent.size + served.size <= MAX_CONNECTIONS) return;
    const [oldest] = silent.size > served.size ? silent : served;
    if (oldest && forget(oldest[0])) oldest[1].destroy();
  });
  server.on('request', (request) => {
    const peer = peerOf(request.socket);
    const socket = silent.get(peer) ?? served.get(peer);
    if (socket && forget(peer)) served.set(peer, socket);
  });
}

export async function listen(
  { host, port }: Endpoint,
  handler: http.RequestListener,
  pair?: KeyPair,
): Promise<Listener> {
  const server = pair
    ? https.createServer({ ...limits, ...pair, handshakeTimeout: limits.headersTimeout }, handler)
    : http.createServer(limits, handler);
  server.setTimeout(IDLE_MS);

  limitConnections(server);

  await once(server.listen(port, host), 'listening').catch((cause: unknown) => {
    throw new BadInput(`cannot listen on ${withPort(host, port)}: ${reasonOf(cause)}`, { cause });
  });
  // A failed accept, as when descriptors run out, must not end the agent.
  server.on('error', () => undefined);
  const address = server.address();
  const bound = typeof address === 'object' && address ? address.port : port;
  return {
    url: `${pair ? 'https' : 'http'}://${withPort(host, bound)}`,
    port: bound,
    useKeyPair(next) {
      if (server instanceof https.Server) server.setSecureContext(next);
    },
  };
}
