import { once } from 'node:events';
import { createServer } from 'node:http';
import { execa } from 'execa';
import t from 'tap';
import { projectRoot } from '../lab/namespace.ts';

const probe = (port, seconds) =>
  execa(process.execPath, [`${projectRoot}manifests/alive.js`, `http://127.0.0.1:${port}/healthz`, `${seconds}`], {
    reject: false,
  });

async function serve(t, answer) {
  const server = createServer(answer).listen(0, '127.0.0.1');
  await once(server, 'listening');
  t.teardown(() => server.close());
  return server;
}

const cases = [
  ['passes a healthy agent', (_, response) => response.end(), 20, { exitCode: 0, stderr: /^$/ }],
  ['fails a stuck cycle', (_, response) => response.writeHead(503).end(), 20, { exitCode: 1, stderr: /status 503/ }],
  ['fails an agent that never answers', () => {}, 2, { exitCode: 1, stderr: /no answer in 2 s/ }],
  ['fails an agent that hangs up', (request) => request.destroy(), 20, { exitCode: 1, stderr: /hang up/ }],
];
for (const [title, answer, seconds, expected] of cases) {
  t.test(`the liveness probe ${title}`, async (t) => {
    t.match(await probe((await serve(t, answer)).address().port, seconds), expected);
  });
}

t.test('the liveness probe passes when it is refused, as by a REJECT rule', async (t) => {
  const server = await serve(t);
  const { port } = server.address();
  await once(server.close(), 'close');
  t.match(await probe(port, 20), { exitCode: 0 });
});
