// A real API server cannot be made to throttle, fail or page on demand, so this one is a stand-in on loopback.
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:https';
import { execa } from 'execa';
import t from 'tap';
import * as z from 'zod';
import { ApiClient } from '../../probes/host/api/client.ts';
import { apiSource } from '../../probes/host/api/source.ts';
import { refuseMetadata } from '../../probes/host/io/dial-guard.ts';
import { choosePeers } from '../../probes/node/cluster.ts';
import { selfSigned } from '../lab/certificate.ts';
import { scratch } from '../lab/host.ts';

const account = scratch(t);
const pair = await selfSigned(account, 'ca', 'DNS:kubernetes.default.svc');
writeFileSync(`${account}/token`, 'first\n');
delete process.env.KUBERNETES_SERVICE_HOST;

/** `answer` gets the URL's query and returns `[status, body, headers]`, or nothing to leave the request hanging. */
async function apiServer(t, answer, keys = pair) {
  const seen = [];
  const server = createServer(keys, (request, response) => {
    const url = new URL(request.url, 'https://api');
    seen.push({ path: url.pathname, token: request.headers.authorization });
    const [status, body, headers] = answer(Object.fromEntries(url.searchParams), url.pathname) ?? [];
    if (status) response.writeHead(status, headers).end(JSON.stringify(body));
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const stop = () => server.close().closeAllConnections();
  t.teardown(stop);
  const url = `https://127.0.0.1:${server.address().port}`;
  const client = new ApiClient(url, account);
  return {
    seen,
    stop,
    url,
    port: server.address().port,
    client,
    host: apiSource(client)({ signal: new AbortController().signal }),
  };
}

/** Moves the monotonic clock forward by hand. */
function steppedClock(t) {
  let ahead = 0;
  const now = performance.now.bind(performance);
  t.capture(performance, 'now', () => now() + ahead);
  return (seconds) => (ahead += seconds * 1000);
}

const ping = (client) => client.call({ path: '/x' }, z.unknown());
const named = (name) => ({ metadata: { name }, spec: {} });

t.test('without credentials the API is absent, and nothing is dialled', async (t) => {
  const { url, seen } = await apiServer(t, () => [200, {}]);
  await t.rejects(ping(new ApiClient(url, scratch(t))), { name: 'Absent' });
  t.same(seen, []);
});

t.test("a refusal is an error, but for a namespace's default account, which is as good as none", async (t) => {
  for (const [user, name] of Object.entries({ 'default:default': 'Absent', 'default:nodenet': 'Error' })) {
    const { client } = await apiServer(t, () => [403, { message: `User "system:serviceaccount:${user}" cannot get` }]);
    await t.rejects(ping(client), { name });
  }
});

t.test('a rotated token is used at once', async (t) => {
  const { client, seen } = await apiServer(t, () => [200, {}]);
  await ping(client);
  writeFileSync(`${account}/token`, 'second');
  await ping(client);
  t.same(
    seen.map(({ token }) => token),
    ['Bearer first', 'Bearer second'],
  );
});

t.test('the token goes to no server that the cluster does not vouch for', async (t) => {
  const { client, seen } = await apiServer(
    t,
    () => [200, {}],
    await selfSigned(scratch(t), 'other', 'DNS:kubernetes.default.svc'),
  );
  await t.rejects(ping(client), /cannot be reached.*SELF_SIGNED/);
  t.same(seen, []);
});

t.test('a ca.crt that holds only an intermediate CA vouches for its servers, and for no others', async (t) => {
  const folder = scratch(t);
  await selfSigned(folder, 'root');
  async function issue(name, by) {
    await execa({ cwd: folder })`openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1
      -subj /CN=${name} -addext subjectAltName=DNS:kubernetes.default.svc -CA ${by}.crt -CAkey ${by}.key
      -keyout ${name}.key -out ${name}.crt`;
    return { cert: readFileSync(`${folder}/${name}.crt`), key: readFileSync(`${folder}/${name}.key`) };
  }
  await issue('ca', 'root');
  writeFileSync(`${folder}/token`, 'token');
  const ask = async (keys) => ping(new ApiClient((await apiServer(t, () => [200, 'hi'], keys)).url, folder));
  t.equal(await ask(await issue('server', 'ca')), 'hi');
  await t.rejects(ask(await issue('stranger', 'root')), /cannot be reached.*UNABLE_TO_/);
});

t.test('a 429 that asks for a short pause is waited out within the call, but not for ever', async (t) => {
  const times = [];
  const busy = [429, { message: 'slow down' }, { 'retry-after': '1' }];
  const brief = await apiServer(t, () => (times.push(performance.now()) > 1 ? [200, 'served'] : busy));
  const lasting = await apiServer(t, () => busy);
  const [answer] = await Promise.all([ping(brief.client), t.rejects(ping(lasting.client), /answered 429/)]);
  t.equal(answer, 'served');
  t.ok(times[1] - times[0] >= 990, 'the pause is kept');
  t.equal(lasting.seen.length, 3);
});

t.test("the ClusterIP gives way to the kubelet's URL, and that to the last known endpoints", async (t) => {
  const servers = await Promise.all(['service', 'kubelet', 'endpoint'].map((name) => apiServer(t, () => [200, name])));
  Object.assign(process.env, { KUBERNETES_SERVICE_HOST: '127.0.0.1', KUBERNETES_SERVICE_PORT: servers[0].port });
  t.teardown(() => delete process.env.KUBERNETES_SERVICE_HOST);
  const client = Object.assign(new ApiClient(undefined, account), {
    kubeletServer: servers[1].url,
    endpoints: [servers[2].url],
  });
  for (const [index, name] of ['service', 'kubelet', 'endpoint'].entries()) {
    t.equal(await ping(client), name);
    servers[index].stop();
  }
  await t.rejects(ping(client), /cannot be reached \((https:[^;]*ECONNREFUSED(; )?){3}\)/);
});

t.test('a member that answers 5xx is passed over at the next call', async (t) => {
  const [sick, well] = await Promise.all([503, 200].map((status) => apiServer(t, () => [status, 'answer'])));
  const client = Object.assign(new ApiClient(undefined, account), { endpoints: [sick.url, well.url] });
  await t.rejects(ping(client), /answered 503/);
  t.equal(await client.call({ path: '/other' }, z.unknown()), 'answer');
});

t.test('429 and 5xx are met with a growing wait, which honours Retry-After', async (t) => {
  const step = steppedClock(t);
  let answer = [429, { message: 'slow down' }, { 'retry-after': '60' }];
  const { client, seen } = await apiServer(t, () => answer);
  await t.rejects(ping(client), /answered 429: slow down/);
  step(50);
  await t.rejects(ping(client), /answered 429/);
  t.equal(seen.length, 1);
  await t.rejects(client.call({ path: '/other' }, z.unknown()));
  t.equal(seen.length, 2, 'another resource does not wait for it');

  answer = [503, 'no'];
  for (let count = 0; count < 120; count++) await ping(client).catch(() => step(5));
  t.ok(seen.length < 14, `${seen.length} requests in ten minutes`);
  answer = [200, 'back'];
  step(121);
  t.equal(await ping(client), 'back');
});

t.test('a server that accepts and never answers is given up on', async (t) => {
  await t.rejects(ping((await apiServer(t, () => undefined)).client), /no answer in 8 s/);
});

t.test('pods are listed across pages, and cut down', async (t) => {
  const container = {
    name: 'c',
    command: ['/app', 'SECRET'],
    args: ['SECRET'],
    env: [
      { name: 'KEY', value: 'SECRET' },
      { name: 'PATH', value: '/bin' },
    ],
  };
  const pod = (name) => ({ metadata: { name, annotations: { a: 'SECRET' } }, spec: { containers: [container] } });
  const { host } = await apiServer(t, (query) => [
    200,
    query.continue ? { items: [pod('b')], metadata: {} } : { items: [pod('a')], metadata: { continue: 'next' } },
  ]);
  const pods = await host.apiPods('n');
  t.match(pods, [{ name: 'a', containers: [{ program: '/app', path: '/bin' }] }, { name: 'b' }]);
  t.notMatch(JSON.stringify(pods), 'SECRET');
});

t.test('a list of pods is decoded again only when a pod has changed', async (t) => {
  let [version, phase] = [1, 'Pending'];
  const { host } = await apiServer(t, () => [
    200,
    { metadata: { resourceVersion: String(version++) }, items: [{ ...named('a'), status: { phase } }] },
  ]);
  const [first] = await host.apiPods('n');
  t.equal((await host.apiPods('n'))[0], first);
  phase = 'Running';
  t.match(await host.apiPods('n'), [{ phase: 'Running' }]);
});

t.test('nodes are read a page an hour, moving to the page that holds this node', async (t) => {
  const step = steppedClock(t);
  const pages = {
    first: [200, { items: [named('a')], metadata: { continue: 'expired' } }],
    expired: [410, { message: 'too old', metadata: { continue: 'renewed' } }],
    renewed: [200, { items: [named('me')], metadata: { continue: 'beyond' } }],
  };
  const { host, seen } = await apiServer(t, (query) => pages[query.continue ?? 'first']);
  const names = [];
  for (const minutes of [0, 30, 31, 61]) {
    step(minutes * 60);
    const { nodes, complete } = await host.apiNodePage('me');
    names.push(`${nodes[0].name} ${complete}`);
  }
  t.same(names, ['a false', 'a false', 'me false', 'me false']);
  t.equal(seen.length, 5);
});

t.test('every node is the peer of three others', async (t) => {
  const nodes = Array.from({ length: 50 }, (_, index) => ({ name: `node-${index}`, internalIps: ['10.0.0.1'] }));
  const probed = nodes.flatMap(({ name }) => choosePeers(name, nodes));
  t.same(new Set(nodes.map((node) => probed.filter((peer) => peer === node).length)), new Set([3]));
  t.same(choosePeers('node-0', nodes.slice(0, 1)), []);
});

t.test('the guard that stands before every dial refuses metadata addresses', async (t) => {
  for (const address of ['169.254.169.254', '::ffff:169.254.169.254', 'fd00:ec2::254', '168.63.129.16'])
    t.throws(() => refuseMetadata(address), { name: 'Absent' });
  for (const address of ['169.254.20.10', '10.96.0.10', 'api.example']) t.doesNotThrow(() => refuseMetadata(address));
});

t.test('a Service that was deleted is not remembered', async (t) => {
  const items = [{ ...named('passing'), spec: { clusterIPs: ['10.96.1.2'], ports: [{ port: 80 }] } }];
  const { host } = await apiServer(t, () => [200, { items, metadata: {} }]);
  const step = steppedClock(t);
  t.match(await host.apiServiceAt('10.96.1.2'), { name: 'passing' });
  items.pop();
  step(5);
  t.equal(await host.apiServiceAt('10.96.1.2'), undefined);
});
