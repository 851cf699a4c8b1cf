// The Host's probes, against this test's own servers on loopback.
import { createSocket } from 'node:dgram';
import { once, setMaxListeners } from 'node:events';
import { createServer } from 'node:net';
import { createServer as createTlsServer } from 'node:tls';
import t from 'tap';
import { Disk } from '../../probes/host/io/disk.ts';
import { dialSource } from '../../probes/host/net/dial.ts';
import { selfSigned } from '../kubelet/certificates.ts';
import { needsRoot } from '../lab/namespace.ts';

const cycle = { signal: new AbortController().signal, disk: new Disk('/'), ownDisk: new Disk('/') };
setMaxListeners(0, cycle.signal);
const dial = dialSource()(cycle);
const address = '127.0.0.1';

async function tcpPort(t, server) {
  await once(server.listen(0, address), 'listening');
  t.teardown(() => server.close());
  return server.address().port;
}

async function udpPort(t, answer) {
  const socket = createSocket('udp4').on('message', (message, from) => {
    const reply = answer(message);
    if (reply) socket.send(reply, from.port, from.address);
  });
  await once(socket.bind(0, address), 'listening');
  t.teardown(() => socket.close());
  return socket.address().port;
}

async function closedPort() {
  const server = createServer();
  await once(server.listen(0, address), 'listening');
  const { port } = server.address();
  server.close();
  return port;
}

const withCode = (code) => (query) => Buffer.from(query).fill(0x81, 2, 3).fill(code, 3, 4);

// The test's own namespace, entered by its file, takes the way of the native module.
const ways = [
  ['from the node', undefined, false],
  ['from a namespace', `/proc/${process.pid}/ns/net`, needsRoot()],
];
for (const [name, netns, skip] of ways) {
  t.test(name, { skip }, async (t) => {
    const errors = [];
    const tls = createTlsServer(await selfSigned(t, 1), (socket) => socket.resume());
    tls.on('tlsClientError', (error) => errors.push(error));
    const handshaken = once(tls, 'secureConnection');
    const drain = (socket) => socket.on('error', () => {}).resume();
    const [silent, closed] = [await tcpPort(t, createServer(drain)), await closedPort()];
    const knock = async (port, more) => (await dial.knock({ address, port, protocol: 'tcp', netns, ...more })).outcome;
    const ask = async (port) => (await dial.askDns({ address, port, netns }, 'a.test.')).result;
    const deaf = await udpPort(t, () => undefined);
    const narrow = await udpPort(t, (message) => message.length + 28 <= 1200 && Buffer.from('x'));
    const cases = [
      ['a listener', knock(silent), 'answered'],
      ['a closed port', knock(closed), 'refused'],
      ['a TLS server', knock(await tcpPort(t, tls), { tls: true }), 'answered'],
      ['a server that hangs', knock(silent, { tls: true }), 'stalled'],
      ['a datagram with an answer', knock(narrow, { protocol: 'udp' }), 'answered'],
      ['one without', knock(deaf, { protocol: 'udp' }), 'timeout'],
      ['one to a closed port', knock(closed, { protocol: 'udp' }), 'refused'],
      ['a name that exists', ask(await udpPort(t, withCode(0))), 'answered'],
      ['one that does not', ask(await udpPort(t, withCode(3))), 'no such name'],
      ['a server that fails', ask(await udpPort(t, withCode(2))), 'server failure'],
      ['an echo', ask(await udpPort(t, (query) => query)), 'server failure'],
      ['three bytes', ask(await udpPort(t, () => Buffer.alloc(3))), 'server failure'],
      ['no DNS server', ask(closed), 'unreachable'],
      ['a silent one', ask(deaf), 'timeout'],
      ['every size passes', dial.sendSizes({ address, port: closed, netns }, [100, 1500]), 1500],
      ['some do', dial.sendSizes({ address, port: narrow, netns }, [100, 1200, 1201, 1500]), 1200],
      ['none does', dial.sendSizes({ address, port: deaf, netns }, [100, 1500]), undefined],
    ];
    for (const [what, result, expected] of cases) t.equal(await result, expected, what);
    await handshaken;
    t.same(errors, [], 'the TLS server saw no broken handshake');
  });
}

t.test("the agent's own pause is neither a timeout nor a slow answer", async (t) => {
  const port = await udpPort(t, (query) => {
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1700);
    return withCode(0)(query);
  });
  const { result, seconds } = await dial.askDns({ address, port }, 'a.test.');
  t.equal(result, 'answered');
  t.ok(seconds < 0.5, `${seconds} s`);
});

// A guard that refuses loopback stands in, so that a broken build could dial nothing but this test's own server.
t.test('nothing is sent that the guard refuses, or from a namespace that has gone', async (t) => {
  const seen = [];
  const aim = { address, port: await udpPort(t, (message) => void seen.push(message)), protocol: 'udp' };
  const guarded = dialSource(() => {
    throw new Error('refused');
  })(cycle);
  await t.rejects(guarded.knock(aim), { message: 'refused' });
  await t.rejects(guarded.askDns(aim, 'a.'), { message: 'refused' });
  await t.rejects(guarded.sendSizes(aim, [100]), { message: 'refused' });
  await t.rejects(dial.knock({ ...aim, netns: '/proc/0/ns/net' }), { name: 'Absent' });
  await t.rejects(dial.knock({ ...aim, netns: '/proc/self/ns/gone' }), { name: 'Absent' });
  t.same(seen, []);
});
