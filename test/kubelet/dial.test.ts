import { once } from 'node:events';
import { createServer as createHttpsServer } from 'node:https';
import { createServer } from 'node:net';
import t from 'tap';
import { refuseMetadata } from '../../probes/host/io/dial-guard.ts';
import { dialSource } from '../../probes/host/net/dial.ts';
import { DAY, selfSigned } from './certificates.ts';

const cycle = { signal: new AbortController().signal };
const dial = dialSource()(cycle);

async function portOf(t, server) {
  await once(server.listen(0, '127.0.0.1'), 'listening');
  t.teardown(() => server.close());
  return server.address().port;
}

t.test('makes one whole request with no credentials, and reads the certificate', async (t) => {
  const requests = [];
  const server = createHttpsServer(await selfSigned(t, 2), (request, reply) => {
    requests.push([request.method, request.url, request.headers.authorization]);
    reply.writeHead(401).end('Unauthorized');
  });
  const { status, failure, connectSeconds, certificate } = await dial.askKubelet('127.0.0.1', await portOf(t, server));
  t.same([status, failure, requests], [401, undefined, [['GET', '/', undefined]]]);
  t.ok(connectSeconds > 0);
  t.equal(certificate.subject, 'CN=node@1');
  t.equal(certificate.notAfter - certificate.notBefore, 2 * DAY);
});

t.test('tells how far a request got', async (t) => {
  const ask = async (onConnection) => dial.askKubelet('127.0.0.1', await portOf(t, createServer(onConnection)));
  const fatalInternalError = Buffer.from([21, 3, 3, 0, 2, 2, 80]);
  const [silent, alert, plain] = await Promise.all([
    ask((socket) => socket.resume()),
    ask((socket) => socket.once('data', () => socket.end(fatalInternalError))),
    ask((socket) => socket.once('data', () => socket.end('HTTP/1.1 400 Bad Request\r\n\r\n'))),
  ]);
  t.match(silent, { failure: 'timeout', connectSeconds: Number });
  t.match(alert, { failure: 'tls: internal error', connectSeconds: Number });
  t.match(plain, { failure: 'EPROTO', connectSeconds: Number });
});

t.test("the agent's own pause is not taken for a timeout", async (t) => {
  const server = createHttpsServer(await selfSigned(t, 1), (_, reply) => reply.end());
  const answer = dial.askKubelet('127.0.0.1', await portOf(t, server));
  await new Promise(setImmediate);
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 4200);
  t.has(await answer, { status: 200 });
});

t.test('the guard knows metadata addresses in every spelling', async (t) => {
  for (const address of [
    '169.254.169.254',
    '::ffff:169.254.169.254',
    'fd00:ec2::254',
    '100.100.100.200',
    '168.63.129.16',
  ]) {
    t.throws(() => refuseMetadata(address), /never dials/, address);
  }
  for (const address of ['169.254.20.10', '10.96.0.10']) t.doesNotThrow(() => refuseMetadata(address), address);
});

// A guard that refuses loopback stands in, so that a broken build could dial nothing but this test's own server.
t.test('nothing is dialled that the guard refuses, and no name at all', async (t) => {
  let connections = 0;
  const port = await portOf(
    t,
    createServer((socket) => socket.destroy(void connections++)),
  );
  const guarded = dialSource((address) => {
    throw new Error(`refused ${address}`);
  })(cycle);
  await t.rejects(guarded.askKubelet('127.0.0.1', port), { message: 'refused 127.0.0.1' });
  await t.rejects(guarded.lookUp('127.0.0.1', 'kubernetes.default.svc.cluster.local.', 0), {
    message: 'refused 127.0.0.1',
  });
  await t.rejects(dial.askKubelet('localhost', port), { message: 'localhost is not an IP address' });
  await dial.askKubelet('127.0.0.1', port);
  t.equal(connections, 1, 'only the call that was allowed arrived');
});
