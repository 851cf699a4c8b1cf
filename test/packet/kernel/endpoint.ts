// The servers and the client of one network namespace. As a child process, it takes its calls over IPC.
import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { setImmediate as turn } from 'node:timers/promises';
import { ports } from './topology.ts';

const udpSocket = (address) => createSocket(address.includes(':') ? 'udp6' : 'udp4');
let sockets = [];
let seen = {};

/** What has happened here to the exchange with this source port. */
const record = (sport) => (seen[sport] ??= {});

async function poll() {
  await turn();
  await turn();
}

async function send({ protocol, src, sport, dst, dport }) {
  const own = record(sport);
  const fail = (error) => error && (own.errno ??= error.code);
  if (protocol === 'tcp') {
    const socket = connect({ host: dst, port: dport, localAddress: src, localPort: sport });
    socket.on('connect', () => (own.answered = true)).on('error', fail);
    // The kernel carries the handshake within the call. Closing now keeps it from sending the SYN again.
    await poll();
    return socket.connecting || socket.destroyed ? socket.destroy() : socket.resetAndDestroy();
  }
  const socket = udpSocket(src).on('error', fail);
  sockets.push(socket.on('message', () => (own.answered = true)));
  await once(socket.bind(sport, src), 'listening');
  await new Promise((done) =>
    socket.connect(dport, dst, (error) =>
      error ? done(fail(error)) : socket.send(`${sport}`, (late) => done(fail(late))),
    ),
  );
}

export const endpoint = {
  async listen(addresses) {
    for (const port of ports) {
      await once(createServer((socket) => socket.on('error', () => {}).resume()).listen(port), 'listening');
      for (const address of addresses) {
        const server = udpSocket(address).on('message', (message, from) => {
          if (String(message) === 'reply') return;
          record(message).served = `${from.address} ${from.port} ${address} ${port}`;
          server.send('reply', from.port, from.address, () => {});
        });
        await once(server.bind(port, address), 'listening');
      }
    }
  },

  async send(packets) {
    for (const socket of sockets) socket.close();
    sockets = [];
    for (const packet of packets) await send(packet);
  },

  /** What has happened since the report that was marked as the last. */
  async report(last) {
    await poll();
    const report = seen;
    if (last) seen = {};
    return report;
  },
};

if (process.send) {
  process.on('message', async ([method, argument]) => process.send((await endpoint[method](argument)) ?? {}));
  process.on('disconnect', () => process.exit());
  process.send({});
}
