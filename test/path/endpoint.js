// Holds a network namespace open, and is both ends of real connections there. Each line of JSON is one order:
//   { id, serve: ADDRESS or null }                        listens on port 8080, over TCP and UDP, or stops
//   { id, dial: { protocol, address, port, sport, wait } } answers with the server's name, `timeout` or an error's code
import { Buffer } from 'node:buffer';
import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { connect, createServer, isIPv6 } from 'node:net';
import { argv, exit, stdin, stdout } from 'node:process';
import { createInterface } from 'node:readline';
import { clearInterval, clearTimeout, setInterval, setTimeout } from 'node:timers';

const PORT = 8080;
// It takes several full-size packets, in each direction.
const BYTES = 4000;
const name = argv[2];
const udpType = (address) => (isIPv6(address) ? 'udp6' : 'udp4');
let servers = [];
const accepted = new Set();

function answer(socket) {
  let bytes = 0;
  accepted.add(socket);
  socket.on('error', () => socket.destroy()).on('close', () => accepted.delete(socket));
  socket.on('data', (data) => (bytes += data.length) === BYTES && socket.write(name.padEnd(BYTES)));
}

async function serve(address) {
  for (const socket of accepted) socket.resetAndDestroy();
  await Promise.all(servers.map((server) => once(server.close(), 'close')));
  servers = [];
  if (address === null) return 'stopped';
  const udp = createSocket(udpType(address));
  udp.on('message', (_, from) => udp.send(name, from.port, from.address, () => undefined));
  servers = [createServer(answer).listen(PORT, address), udp.bind(PORT, address)];
  await Promise.all(servers.map((server) => once(server, 'listening')));
  return 'listening';
}

function dialTcp({ address, port, sport }, finish) {
  let text = '';
  const socket = connect({ host: address, port, localPort: sport }, () => socket.write(Buffer.alloc(BYTES)));
  socket.on('data', (data) => (text += data).length === BYTES && finish(text.trim()));
  socket.on('error', ({ code }) => finish(code));
  return () => (socket.connecting || socket.destroyed ? socket.destroy() : socket.resetAndDestroy());
}

function dialUdp({ address, port, sport }, finish) {
  const socket = createSocket(udpType(address));
  const fail = (error) => error && finish(error.code);
  let again;
  socket.on('message', (data) => finish(data.toString())).on('error', fail);
  socket.bind(sport, () =>
    socket.connect(port, address, (error) => {
      if (error) return fail(error);
      again = setInterval(() => socket.send('hello', fail), 500);
      socket.send('hello', fail);
    }),
  );
  return () => {
    clearInterval(again);
    socket.close();
  };
}

async function dial(order) {
  let close, timer;
  const result = await new Promise((finish) => {
    timer = setTimeout(() => finish('timeout'), order.wait);
    close = (order.protocol === 'tcp' ? dialTcp : dialUdp)(order, finish);
  });
  clearTimeout(timer);
  close();
  return result;
}

stdout.write('{"id":0}\n');
for await (const line of createInterface({ input: stdin })) {
  const order = JSON.parse(line);
  const done = order.dial ? dial(order.dial) : serve(order.serve);
  void done.then((result) => stdout.write(`${JSON.stringify({ id: order.id, result })}\n`));
}
exit();
