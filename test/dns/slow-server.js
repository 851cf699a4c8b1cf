// Answers every query on ADDRESS PORT after MILLISECONDS. The kernel here has no netem to delay a real server's answers.
import { createSocket } from 'node:dgram';
import { argv } from 'node:process';
import { setTimeout } from 'node:timers';

const [address, port, delay] = argv.slice(2);
const socket = createSocket('udp4').bind(Number(port), address);
socket.on('message', (query, from) => {
  query[2] |= 0x80;
  setTimeout(() => socket.send(query, from.port, from.address), Number(delay));
});
