// The liveness probe: node alive.js URL [SECONDS]
// An httpGet probe fails when the node's firewall drops loopback, and the kubelet would then kill the agent for the
// fault that it is reporting. This one fails only when it gets a connection, and then a bad answer or none.
import process from 'node:process';
import { setTimeout } from 'node:timers';

const [url, seconds = 10] = process.argv.slice(2);
const { get } = await import(url.startsWith('https:') ? 'node:https' : 'node:http');
let connected = false;

function finish(failure) {
  if (!failure || !connected) process.exit(0);
  process.stderr.write(`${url}: ${failure}\n`);
  process.exit(1);
}

// The agent's certificate need not name loopback, and nothing secret is sent.
get(url, { rejectUnauthorized: false }, ({ statusCode }) => finish(statusCode !== 200 && `status ${statusCode}`))
  .on('socket', (socket) => socket.once('connect', () => (connected = true)))
  .on('error', ({ message }) => finish(message));
setTimeout(() => finish(`no answer in ${seconds} s`), seconds * 1000);
