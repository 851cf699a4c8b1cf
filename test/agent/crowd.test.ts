// Eager, slow and many clients on loopback, against an agent that replays a snapshot.
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import * as http from 'node:http';
import * as https from 'node:https';
import * as net from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import * as tls from 'node:tls';
import t from 'tap';
import { Turns } from '../../agent/serve/turns.ts';
import { startAgent } from '../lab/agent.ts';
import { selfSigned } from '../lab/certificate.ts';
import { scratch } from '../lab/host.ts';
import { eventually } from '../lab/namespace.ts';

t.setTimeout(300_000);
const SECONDS = 3;
const request = (path) => `GET ${path} HTTP/1.1\r\nHost: a\r\n\r\n`;

/** How many clients there are, and what each does with its connection. One that is cut off comes back. */
const crowds = {
  'pipeline 2,000 requests and read nothing': [10, (socket) => socket.write(request('/').repeat(2000))],
  'pipeline a few requests and read nothing': [100, (socket) => socket.write(request('/metrics').repeat(16))],
  'ask again as soon as they are answered': [
    100,
    (socket) => socket.on('data', () => socket.write(request('/findings'))).write(request('/findings')),
  ],
  'connect anew for each request': [
    50,
    (socket) => socket.on('data', () => socket.destroy()).write(request('/readyz')),
  ],
  'send a large body': [
    10,
    (socket) =>
      socket.resume().write(`GET / HTTP/1.1\r\nHost: a\r\nContent-Length: 99999999\r\n\r\n${'a'.repeat(2 ** 18)}`),
  ],
};

for (const guarded of [false, true]) {
  await t.test(guarded ? 'with a token and TLS' : 'with no token', async (t) => {
    const folder = scratch(t);
    const { certFile, keyFile, cert: ca } = await selfSigned(folder, 'agent');
    writeFileSync(`${folder}/token`, 'sesame');
    const guards = ['--token-file', `${folder}/token`, '--tls-cert-file', certFile, '--tls-key-file', keyFile];
    const flags = ['--from', 'examples/firewall-reject.json.gz', '--interval', '1s', ...(guarded ? guards : [])];
    const { url, child } = await startAgent(t, flags);
    const address = { host: '127.0.0.1', port: new URL(url).port, secureContext: tls.createSecureContext({ ca }) };

    async function get(path, localAddress) {
      const options = { ca, agent: false, localAddress, headers: { 'x-nodenet-token': 'sesame' } };
      const [answer] = await once((guarded ? https : http).get(url + path, options), 'response');
      return { status: answer.statusCode, body: (await answer.toArray()).join('') };
    }
    const lastCycle = async () => /^nodenet_last_cycle\w+ (.+)/m.exec((await get('/metrics', '127.0.0.2')).body)[1];
    const proc = (name) => readFileSync(`/proc/${child.pid}/${name}`, 'utf8');
    const peakMib = () => /VmHWM:\s*(\d+)/.exec(proc('status'))[1] / 1024;
    // The main thread's time on a CPU, and its time spent waiting for one.
    const scheduled = (pid) =>
      readFileSync(`/proc/${pid}/schedstat`, 'utf8')
        .split(' ', 2)
        .map((ns) => ns / 1e9);
    const cpu = () => scheduled(child.pid)[0];
    const queued = () => scheduled(child.pid)[1] + scheduled(process.pid)[1];
    await eventually('the first cycle', async () => (await get('/readyz')).status === 200);
    const idleStart = cpu();
    await sleep(2000);
    const [calm, idleShare] = [peakMib(), (cpu() - idleStart) / 2];

    for (const [name, [count, behave]] of Object.entries(crowds)) {
      await t.test(`clients that ${name}`, async (t) => {
        const [start, cpuBefore] = [performance.now(), cpu()];
        const elapsed = () => (performance.now() - start) / 1000;
        const sockets = new Set();
        const join = () => {
          if (elapsed() > SECONDS) return;
          const socket = (guarded ? tls : net).connect(address, () => behave(socket));
          sockets.add(socket.on('error', () => {}).once('close', () => sockets.delete(socket) && join()));
        };
        for (let index = 0; index < count; index++) join();

        const [cycles, waits] = [new Set(), []];
        while (elapsed() < SECONDS || (cycles.size < 2 && elapsed() < 30)) {
          const [asked, queuedBefore] = [elapsed(), queued()];
          const { status } = await get('/readyz');
          // What a busy machine adds is not the agent's doing.
          waits.push(status === 200 ? elapsed() - asked - (queued() - queuedBefore) : Infinity);
          cycles.add(await lastCycle());
          await sleep(100);
        }
        const share = (cpu() - cpuBefore) / elapsed() - idleShare;
        for (const socket of sockets) socket.destroy();
        t.ok(Math.max(...waits) < 1, `/readyz answers in ${Math.max(...waits).toFixed(2)} s at most`);
        t.ok(cycles.size >= 2, 'cycles go on, and another client gets the metrics');
        t.ok(share < 0.6, `they cost the agent ${share.toFixed(2)} of a core`);
        t.ok(peakMib() - calm < 80, `its memory grows by ${Math.round(peakMib() - calm)} MiB`);
      });
    }
  });
}

t.test('when the share is used up, clients take turns, and an impatient job goes first', async (t) => {
  const turns = new Turns();
  const order = [];
  turns.charge(230);
  const add = (client, name, patienceMs) => turns.add(client, () => order.push(name), { patienceMs });
  for (const name of ['a1', 'a2', 'a3']) add('a', name);
  add('b', 'withdrawn')();
  add('b', 'b1');
  add('a', 'probe', 1);
  await eventually('all to run', () => order.length === 5);
  t.same(order, ['probe', 'a1', 'b1', 'a2', 'a3']);
});
