// Real traffic that goes on in the background, for a bounded time, as an app's does.
import { once } from 'node:events';

const LIFE_SECONDS = 120;

/** Starts a script of Node in a namespace, waits until it has run, and returns a function that ends it. */
export async function inBackground(where, script) {
  const ending = `process.stdin.on('end', process.exit).resume(); setTimeout(process.exit, ${LIFE_SECONDS * 1000})`;
  const child = where.start([process.execPath, '-e', `${script}; ${ending}; console.log('started')`]);
  await Promise.race([once(child.stdout, 'data'), child.then(({ stderr }) => Promise.reject(new Error(stderr)))]);
  return async () => {
    child.stdin.end();
    await child;
  };
}

/** Opens a new TCP connection to each `address:port` twice a second, and gives each up after three seconds. */
export const keepCalling = (where, ...targets) =>
  inBackground(
    where,
    `const call = (target) => {
      const socket = net.connect({ host: target.replace(/:\\d+$/, ''), port: target.split(':').at(-1), timeout: 3000 });
      socket.on('error', () => {}).on('timeout', () => socket.destroy()).on('connect', () => socket.end()).resume();
    };
    setInterval(() => ${JSON.stringify(targets)}.forEach(call), 500)`,
  );

/** Sends from one UDP socket, twenty times a second. */
export const keepSending = (where, address, port, sport = 0) =>
  inBackground(
    where,
    `const socket = dgram.createSocket('udp4').on('error', () => {}).bind(${sport});
    setInterval(() => socket.send('hello', ${port}, '${address}'), 50)`,
  );
