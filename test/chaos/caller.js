// Lives in one network namespace. It echoes on port 8080, and answers each line of JSON with the calls that failed.
// A call that gets no answer in time stays open until the next line says `hangUp`, as an app's would for a while.
import { Resolver } from 'node:dns/promises';
import { connect, createServer } from 'node:net';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';

const open = new Set();

function keep(socket) {
  open.add(socket);
  return socket.on('close', () => open.delete(socket)).on('error', () => undefined);
}

/** Without `bytes` the server is not ours, and any answer to a line of HTTP will do. */
function exchange({ address, port, bytes }) {
  return new Promise((resolve, reject) => {
    const socket = keep(connect(port, address));
    let received = 0;
    socket.on('error', reject).on('end', () => reject(new Error('closed')));
    socket.on('data', (chunk) => {
      received += chunk.length;
      if (received >= (bytes ?? 1)) resolve(socket.end());
    });
    socket.write(bytes ? Buffer.alloc(bytes) : 'GET / HTTP/1.0\r\n\r\n');
  });
}

function lookUp({ address, name }, wait) {
  const resolver = new Resolver({ timeout: wait, tries: 1 });
  resolver.setServers([address]);
  return resolver.resolve4(name);
}

async function failureOf(call, wait) {
  const attempts = Array.from({ length: call.times ?? 1 }, () => (call.name ? lookUp(call, wait) : exchange(call)));
  const outcome = Promise.all(attempts).then(
    () => undefined,
    (error) => error.code ?? error.message,
  );
  return Promise.race([outcome, sleep(wait, 'timeout')]);
}

createServer((socket) => keep(socket).pipe(socket)).listen(8080, '0.0.0.0');
for await (const line of createInterface({ input: process.stdin })) {
  const { calls, wait, hangUp } = JSON.parse(line);
  if (hangUp) for (const socket of open) socket.destroy();
  console.log(JSON.stringify(await Promise.all(calls.map((call) => failureOf(call, wait)))));
}
process.exit();
