// Seven network namespaces that many layouts use in turn. None has a link to the machine's network.
import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';

const endpoint = fileURLToPath(new URL('endpoint.js', import.meta.url));

async function space(t, name) {
  // It ends when its standard input closes.
  const child = spawn('unshare', ['--net', process.execPath, endpoint, name], { stdio: ['pipe', 'pipe', 'inherit'] });
  t.teardown(() => child.stdin.end());
  const lines = createInterface({ input: child.stdout });
  await once(lines, 'line');
  const waiting = new Map();
  lines.on('line', (line) => waiting.get(JSON.parse(line).id)(JSON.parse(line).result));
  const ask = (order) =>
    new Promise((resolve) => {
      waiting.set(waiting.size + 1, resolve);
      child.stdin.write(`${JSON.stringify({ id: waiting.size, ...order })}\n`);
    });
  const netns = `/proc/${child.pid}/ns/net`;
  return {
    ...{ name, netns, pid: child.pid },
    /** Runs shell lines there, stopping at the first that fails. */
    sh: async (script) => (await promisify(execFile)('nsenter', [`--net=${netns}`, 'bash', '-ec', script])).stdout,
    serve: (address) => ask({ serve: address }),
    dial: (order) => ask({ dial: order }),
  };
}

export async function openSpaces(t) {
  const names = ['outside', 'node1', 'node2', 'a1', 'b1', 'a2', 'b2'];
  return Object.fromEntries(await Promise.all(names.map(async (name) => [name, await space(t, name)])));
}
