import { BadInput } from '../../probes/errors.ts';
import type { Endpoint } from '../flags.ts';
import type { Options } from '../options.ts';
import type { Board } from './board.ts';
import { readKeyPair, readToken } from './credentials.ts';
import { Gate } from './gate.ts';
import { listen, type Listener } from './listener.ts';
import type { Log } from './log.ts';
import { buildApp } from './routes.ts';

/** Starts serving. The function that it returns takes up rotated files, and is meant to run once a cycle. */
export async function startHttp(options: Options, board: Board, log: Log): Promise<() => Promise<void>> {
  const { tokenFile, listenNodeIp, nodeIp } = options;
  if (listenNodeIp && nodeIp === undefined) throw new BadInput('--listen-node-ip needs --node-ip');
  let token = tokenFile === undefined ? undefined : await readToken(tokenFile);
  let pair = await readKeyPair(options);

  const app = buildApp(board, () => token);
  await app.ready();
  const gate = new Gate((request, response) => app.routing(request, response));
  const listeners: Listener[] = [];
  const add = async (endpoint: Endpoint): Promise<void> => {
    const listener = await listen(endpoint, gate, pair);
    listeners.push(listener);
    log.write.info({ url: listener.url }, 'listening');
  };
  for (const endpoint of options.listen) await add(endpoint);

  const covered = options.listen.some(({ host }) =>
    [nodeIp, '::', nodeIp?.includes(':') ? '::' : '0.0.0.0'].includes(host),
  );
  let awaited = listenNodeIp && !covered ? nodeIp : undefined;

  const refresh = async (): Promise<void> => {
    // A node's address can be wrong or missing, and that is when the agent is needed.
    await log.attempt('listening on the node IP', async () => {
      if (awaited !== undefined) await add({ host: awaited, port: listeners[0]?.port ?? 0 });
      awaited = undefined;
    });
    // Half-written files leave the last good ones in use.
    await log.attempt('reading the token again', async () => {
      if (tokenFile !== undefined) token = await readToken(tokenFile);
    });
    await log.attempt('reading the TLS files again', async () => {
      const next = await readKeyPair(options);
      if (!next || pair?.cert.equals(next.cert)) return;
      pair = next;
      for (const listener of listeners) listener.useKeyPair(next);
    });
  };
  await refresh();
  return refresh;
}
