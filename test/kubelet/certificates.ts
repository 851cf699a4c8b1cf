// Real certificates and a real TLS server. To see one expire, a test moves the node's clock.
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { execa } from 'execa';
import { scratch } from '../lab/host.ts';

export const DAY = 86_400_000;

export async function selfSigned(t, days) {
  const folder = scratch(t);
  const flags = `req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days ${days} -subj /CN=node@1 -keyout key -out cert`;
  await execa('openssl', flags.split(' '), { cwd: folder });
  return { cert: readFileSync(`${folder}/cert`, 'utf8'), key: readFileSync(`${folder}/key`, 'utf8') };
}

/** The Host's clock, so many days from now, on a node that booted a day before that. */
export function inDays(days) {
  const now = Date.now() + days * DAY;
  return { clock: { now, bootedAt: now - DAY } };
}

/** The Host of a node whose kubelet listens, and gives this answer. */
export const answering = (answer) => ({
  listeners: [{ protocol: 'tcp', address: '*', port: 10250 }],
  askKubelet: { connectSeconds: 0.001, ...answer },
});

const server = `require('https').createServer(JSON.parse(process.env.PAIR), (_, reply) => reply.writeHead(404).end())
  .listen(10250, process.argv[1], () => console.log('up'))`;

/** A stand-in for the kubelet's port in a namespace. The real kubelet is in the cluster's tests. */
export async function serveKubelet(t, space, address = '::') {
  const env = { PAIR: JSON.stringify(await selfSigned(t, 365)) };
  await once(space.start([process.execPath, '-e', server, address], { env }).stdout, 'data');
}
