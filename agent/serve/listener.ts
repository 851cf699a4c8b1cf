import { once } from 'node:events';
import * as http from 'node:http';
import * as https from 'node:https';
import type { Duplex } from 'node:stream';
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

export async function listen(
  { host, port }: Endpoint,
  handler: http.RequestListener,
  pair?: KeyPair,
): Promise<Listener> {
  const server = pair
    ? https.createServer({ ...limits, ...pair, handshakeTimeout: limits.headersTimeout }, handler)
    : http.createServer(limits, handler);
  server.setTimeout(IDLE_MS);

  // The oldest connection makes room. Refusing the newest would let idle clients shut out the kubelet's probe.
  const open = new Set<Duplex>();
  server.on('connection', (socket: Duplex) => {
    open.add(socket.once('close', () => open.delete(socket)));
    const [oldest] = open;
    if (oldest && open.size > MAX_CONNECTIONS && open.delete(oldest)) oldest.destroy();
  });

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
