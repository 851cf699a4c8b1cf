// The servers and the client of one network namespace. As a child process, it takes its calls over IPC.
import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { setImmediate as turn } from 'node:timers/promises';
import { ports } from './topology.ts';

const udpSocket = (address) => createSocket(address.includes(':') ? 'udp6' : 'udp4');
let seen = {};
let close = () => {};

export const endpoint = {
  async listen(addresses) {
    for (const port of ports) {
      await once(createServer((socket) => socket.on('error', () => {}).resume()).listen(port), 'listening');
      for (const address of addresses) {
        const server = udpSocket(address).on('message', (message, from) => {
          if (String(message) !== 'request') return;
          seen.served = `${from.address} ${from.port} ${address} ${port}`;
          server.send('reply', from.port, from.address, () => {});
        });
        await once(server.bind(port, address), 'listening');
      }
    }
  },

  async send({ protocol, src, sport, dst, dport }) {
    const fail = (error) => error && (seen.errno ??= error.code);
    if (protocol === 'tcp') {
      const socket = connect({ host: dst, port: dport, localAddress: src, localPort: sport });
      socket.on('connect', () => (seen.answered = true)).on('error', (error) => seen.answered || fail(error));
      close = () => (socket.connecting || socket.destroyed ? socket.destroy() : socket.resetAndDestroy());
    } else {
      const socket = udpSocket(src).on('error', fail);
      await once(socket.on('message', () => (seen.answered = true)).bind(sport, src), 'listening');
      await new Promise((done) =>
        socket.connect(dport, dst, (error) => (error ? done(fail(error)) : socket.send('request', (late) => done(fail(late))))),
      );
      close = () => socket.close();
    }
    await turn();
  },

  /** What has happened here since the last `reset`. */
  async report() {
    await turn();
    await turn();
    return seen;
  },

  async reset() {
    close();
    [seen, close] = [{}, () => {}];
  },
};

if (process.send) {
  process.on('message', async ([method, argument]) => process.send((await endpoint[method](argument)) ?? {}));
  process.on('disconnect', () => process.exit());
  process.send({});
}
