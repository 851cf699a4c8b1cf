// Both ends of a real connection, in plain JavaScript because it starts many times in each test.
//   serve tcp:80 udp:53 tcp:127.0.0.1:988    echoes on each, and prints a line once all are bound
//   dial PROTOCOL ADDRESS PORT MILLISECONDS  prints `ok`, `timeout` or the error's code
import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { connect, createServer, isIPv6 } from 'node:net';
import { argv, exit, stdout } from 'node:process';
import { setTimeout } from 'node:timers';

function serve(where) {
  const [, protocol, address = '::', port] = /^(tcp|udp):(?:(.+):)?(\d+)$/.exec(where);
  if (protocol === 'tcp') {
    const server = createServer((socket) => socket.on('error', () => socket.destroy()).pipe(socket));
    return once(server.listen(Number(port), address), 'listening');
  }
  const socket = createSocket(isIPv6(address) ? 'udp6' : 'udp4');
  socket.on('message', (message, from) => {
    // With the response bit set, a DNS query is its own answer: the name exists.
    if (port === '53' && message.length > 12) message[2] |= 0x80;
    socket.send(message, from.port, from.address, () => undefined);
  });
  return once(socket.bind(Number(port), address), 'listening');
}

function dial(protocol, address, port, milliseconds) {
  const finish = (result) => stdout.write(result, () => exit());
  const fail = (error) => error && finish(error.code);
  setTimeout(() => finish('timeout'), Number(milliseconds));
  if (protocol === 'tcp') {
    const socket = connect(Number(port), address, () => socket.write('hello'));
    socket.on('data', () => finish('ok')).on('error', fail);
  } else {
    const socket = createSocket(isIPv6(address) ? 'udp6' : 'udp4');
    socket.on('message', () => finish('ok')).on('error', fail);
    socket.connect(Number(port), address, (error) => (error ? fail(error) : socket.send('hello', fail)));
  }
}

const [role, ...args] = argv.slice(2);
if (role === 'dial') dial(...args);
else await Promise.all(args.map(serve)).then(() => stdout.write('listening\n'));
