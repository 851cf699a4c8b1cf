import t from 'tap';
import { namespace, needsRoot, projectRoot } from '../lab/namespace.ts';

// It makes one connection that is answered, sends datagrams that are not, and prints both lists.
const READER = `
  import { createSocket } from 'node:dgram';
  import { once } from 'node:events';
  import { connect, createServer } from 'node:net';
  import { liveMachine } from '${projectRoot}probes/host/live.ts';
  await once(createServer().listen(8080, '127.0.0.1'), 'listening');
  await once(connect(8080, '127.0.0.1'), 'connect');
  const socket = createSocket('udp4');
  for (let port = 10_000; port < 10_000 + Number(process.argv[1]); port++)
    await new Promise((sent) => socket.send('x', port, '127.0.0.2', sent));
  const host = liveMachine({ hostRoot: '/' }).open(new AbortController().signal);
  console.log(JSON.stringify(await Promise.all(['answered', 'unanswered'].map((it) => host.trackedConnections(it, 0)))));
  process.exit();`;

for (const [datagrams, wanted] of [
  [3, { entries: { length: 3 }, complete: true }],
  [6000, { entries: { length: 300 }, complete: false }],
]) {
  t.test(`one answered connection among ${datagrams} that are not`, { skip: needsRoot('nft') }, async (t) => {
    const ns = await namespace(t);
    await ns.sh(
      `ip link set lo up; nft 'table ip own { chain out { type filter hook output priority 0; ct state new; }; }'`,
    );
    const node = [process.execPath, '--import', import.meta.resolve('tsx'), '--input-type=module'];
    const [answered, unanswered] = JSON.parse((await ns.exec([...node, '-e', READER, String(datagrams)])).stdout);
    t.match(answered, { entries: { length: 1, 0: { protocol: 'tcp', port: 8080 } }, complete: true });
    t.match(unanswered, wanted);
    t.same([...new Set(unanswered.entries.map(({ address }) => address))], ['127.0.0.2']);
  });
}
