import { once } from 'node:events';
import { copyFileSync, openSync, writeFileSync } from 'node:fs';
import { get } from 'node:https';
import { connect } from 'node:net';
import { execa } from 'execa';
import t from 'tap';
import { reportSchema } from '../../agent/report.ts';
import { Board } from '../../agent/serve/board.ts';
import { metricsOf } from '../../agent/serve/metrics.ts';
import { buildApp } from '../../agent/serve/routes.ts';
import { repeat } from '../../agent/serve/schedule.ts';
import { checks } from '../../probes/registry.ts';
import { problem, reportOf, startAgent } from '../lab/agent.ts';
import { selfSigned } from '../lab/certificate.ts';
import { scratch } from '../lab/host.ts';
import { eventually, nodenet, nodenetCommand } from '../lab/namespace.ts';

t.setTimeout(300_000);
const replay = ['--from', 'examples/firewall-reject.json.gz', '--interval', '300ms'];
const statusOf = async (url, headers) => (await fetch(url, { headers })).status;
const ready = (url) => eventually('the first cycle', async () => (await statusOf(`${url}/readyz`)) === 200);

t.test('it serves the report and metrics, logs a finding once, and ends cleanly', async (t) => {
  const { url, child, log } = await startAgent(t, replay);
  await ready(url);
  const report = reportSchema.parse(await (await fetch(`${url}/findings`)).json());
  t.match(report, { status: 'critical', findings: [{ check: 'firewall.blocked-flow' }] });

  const metrics = async () => (await fetch(`${url}/metrics`)).text();
  const first = await metrics();
  t.match(first, 'nodenet_findings{check="firewall.blocked-flow",severity="critical"} 1\n');
  t.match(first, 'nodenet_check_status{check="firewall.blocked-flow",status="fail"} 1\n');
  t.equal(first.match(/^nodenet_check_duration_seconds\{/gm).length, checks.length);
  t.match(first, /^nodenet_build_info\{version="[\d.]+"\} 1$/m);
  t.notMatch(first, /="[^"]*\d+\.\d+\.\d+\.\d+/, 'no label holds an address');
  const finished = (text) => /^nodenet_last_cycle_timestamp_seconds (.+)/m.exec(text)[1];
  await eventually('another cycle', async () => finished(await metrics()) > finished(first));

  child.kill('SIGTERM');
  t.match(await child, { exitCode: 0, stderr: /^$/ });
  t.equal(log.filter(({ msg, check }) => msg === 'finding appeared' && check === 'firewall.blocked-flow').length, 1);
  t.match(log.at(-1), { level: 'info', msg: 'stopping', signal: 'SIGTERM' });
});

t.test('routes', async (t) => {
  let seconds = 0;
  const board = new Board(
    30,
    (start = seconds) =>
      () =>
        seconds - start,
  );
  const app = buildApp(board, () => undefined);
  const statuses = (...urls) => Promise.all(urls.map(async (url) => (await app.inject(url)).statusCode));
  const post = (results) =>
    board.post({ report: reportOf(results), results: [], gauges: [], finishedAt: 0, seconds: 0 });
  t.same(
    await statuses('/healthz', '/readyz', '/findings', '/metrics', '/'),
    [200, 503, 503, 200, 503],
    'before the first cycle',
  );

  post({ 'firewall.blocked-flow': [problem('rule')], 'cni.calico-nodename': [problem('file', 'warning')] });
  t.same(
    await statuses('/healthz', '/readyz', '/', '/checks/firewall.blocked-flow', '/checks/x', '/x'),
    [200, 200, 200, 200, 404, 404],
  );
  for (const [query, subjects] of [
    ['severity=warning', ['file']],
    ['severity=warning,critical', ['rule', 'file']],
    ['severity=info&severity=critical', ['rule']],
    ['check=cni', ['file']],
    ['check=firewall.blocked-flow&severity=warning', []],
  ]) {
    const { status, findings } = (await app.inject(`/findings?${query}`)).json();
    t.same([status, findings.map(({ subject }) => subject)], ['critical', subjects], query);
  }
  t.same(await statuses('/findings?severity=bad', '/findings?check=cnii'), [400, 400]);
  t.match(await app.inject({ method: 'POST', url: '/findings' }), { statusCode: 405, headers: { allow: 'GET, HEAD' } });

  post({ 'firewall.blocked-flow': [] });
  t.match((await app.inject('/findings')).json(), { status: 'ok', stale: undefined });
  seconds += 101;
  t.match((await app.inject('/findings')).json(), { status: 'unknown', stale: true }, 'an old all-clear is none');
  t.match((await app.inject('/metrics')).body, '\nnodenet_report_stale 1\n');
  t.same(await statuses('/healthz'), [200]);
  seconds += 200;
  t.same(await statuses('/healthz'), [503], 'a stuck agent asks to be restarted');
});

t.test('a cause and what it sets off are one cause in the metrics', async (t) => {
  const effect = problem('rule', 'critical', { explainedBy: [{ check: 'cni.calico-nodename' }] });
  const report = reportOf({ 'firewall.blocked-flow': [effect], 'cni.calico-nodename': [problem('file', 'warning')] });
  const text = await metricsOf(30, { report, results: [], gauges: [], finishedAt: 0, seconds: 0 }).metrics();
  t.same(text.match(/^nodenet_causes.*/gm), ['nodenet_causes{check="cni.calico-nodename",severity="critical"} 1']);
});

t.test('the token guards all but the health routes and the manual, and may rotate', async (t) => {
  const file = `${scratch(t)}/token`;
  writeFileSync(file, 'first\r\n');
  const { url, logged } = await startAgent(t, [...replay, '--token-file', file]);
  await ready(url);
  for (const path of [
    '/findings',
    '/metrics',
    '/',
    '/history',
    '/settings',
    '/checks/x/../../findings',
    '/healthz/../findings',
  ])
    t.equal(await statusOf(url + path), 401, path);
  t.equal(await statusOf(`${url}/healthz`), 200);
  t.equal(await statusOf(`${url}/checks/firewall.blocked-flow`), 200, "an alert's link opens");
  t.equal(await statusOf(`${url}/findings`, { authorization: 'Bearer wrong' }), 401);
  t.equal(await statusOf(`${url}/findings`, { authorization: 'Bearer first' }), 200);
  t.equal(await statusOf(`${url}/findings`, { 'x-nodenet-token': 'first' }), 200);

  writeFileSync(file, '');
  await logged('reading the token again failed');
  t.equal(await statusOf(`${url}/findings`, { 'x-nodenet-token': '' }), 401, 'an emptied file opens nothing');
  writeFileSync(file, 'second');
  await eventually(
    'the new token',
    async () => (await statusOf(`${url}/findings`, { 'x-nodenet-token': 'second' })) === 200,
  );
  t.equal(await statusOf(`${url}/findings`, { 'x-nodenet-token': 'first' }), 401);
});

t.test('the certificate may rotate', async (t) => {
  const folder = scratch(t);
  const [old, next] = await Promise.all(['old', 'next'].map((name) => selfSigned(folder, name)));
  const { url, logged } = await startAgent(t, [
    ...replay,
    '--tls-cert-file',
    old.certFile,
    '--tls-key-file',
    old.keyFile,
  ]);
  const trusting = ({ cert }) =>
    once(get(`${url}/healthz`, { ca: cert, agent: false }), 'response').then(
      ([answer]) => answer.resume().statusCode === 200,
      () => false,
    );
  copyFileSync(next.certFile, old.certFile);
  await logged('reading the TLS files again failed');
  t.same([await trusting(old), await trusting(next)], [true, false], 'half a rotation changes nothing');
  copyFileSync(next.keyFile, old.keyFile);
  await eventually('the new certificate', () => trusting(next));
  t.notOk(await trusting(old));
});

t.test('slow, many and malformed clients do not shut others out', async (t) => {
  const { url } = await startAgent(t, replay);
  const send = async (text) => {
    const socket = connect(new URL(url).port, '127.0.0.1').on('error', () => {});
    await once(socket, 'connect');
    socket.resume().write(text);
    return socket;
  };
  const REQUEST = 'GET /healthz HTTP/1.1\r\nHost: a\r\n\r\n';
  const answerOn = (socket) =>
    new Promise((resolve) => {
      if (socket.destroyed) resolve('closed');
      socket.once('data', (data) => resolve(`${data}`)).once('close', () => resolve('closed'));
    });
  const closed = (sockets) => sockets.filter((socket) => socket.destroyed).length;

  const halfClosed = connect(new URL(url).port, '127.0.0.1').end(REQUEST.repeat(3));
  t.equal((await halfClosed.toArray()).join('').match(/HTTP\/1.1 200/g)?.length, 3, 'a few requests may be pipelined');

  // As Prometheus does, it keeps its connection between requests.
  const scraper = await send(REQUEST);
  t.match(await answerOn(scraper), /^HTTP\/1.1 200/);
  const idlers = [];
  for (let count = 0; count < 400; count++) idlers.push(await send(count % 2 ? 'GET /findings HTTP/1.1\r\nHo' : ''));
  for (const text of [
    '\x00\xff\r\n\r\n',
    'GET /%zz HTTP/1.1\r\nHo st\r\n\r\n',
    `GET / HTTP/1.1\r\nX: ${'a'.repeat(100_000)}\r\n\r\n`,
  ]) {
    idlers.push(await send(text));
  }
  await eventually('room to be made', () => closed(idlers) > 400 - 256);
  scraper.write(REQUEST);
  t.match(await answerOn(scraper), /^HTTP\/1.1 200/, 'a client that asks outlasts those that do not');
  t.match(await answerOn(await send(REQUEST)), /^HTTP\/1.1 200/, 'a newcomer gets in');
  t.match(await answerOn(await send(REQUEST.replace('healthz', '%zz'))), /^HTTP\/1.1 400/);
  await eventually('every idler to be closed', () => closed(idlers) === idlers.length);

  const askers = [];
  for (let count = 0; count < 300; count++) {
    askers.push(await send(REQUEST));
    await answerOn(askers.at(-1));
  }
  await eventually('room to be made', () => closed(askers) >= 300 - 256);
  t.match(await answerOn(await send(REQUEST)), /^HTTP\/1.1 200/, 'and gets in among clients that all ask');
});

t.test('it goes on serving when its log cannot be written', async (t) => {
  const closed = await startAgent(t, replay);
  const port = new URL(closed.url).port;
  closed.child.stdout.destroy();
  const [program, ...args] = nodenetCommand;
  const full = execa(program, [...args, 'serve', ...replay, '--listen', `127.0.0.2:${port}`], {
    stdout: openSync('/dev/full', 'w'),
    reject: false,
  });
  t.teardown(() => full.kill('SIGKILL'));
  for (const [child, url] of [
    [closed.child, closed.url],
    [full, `http://127.0.0.2:${port}`],
  ]) {
    await ready(url);
    child.kill('SIGTERM');
    t.match(await child, { exitCode: 0, stderr: /^$/ });
  }
});

t.test('a port in use is refused clearly, but a node IP that is missing is only logged', async (t) => {
  const { url, logged } = await startAgent(t, [...replay, '--node-ip', '192.0.2.1', '--listen-node-ip']);
  t.match(await logged('listening on the node IP failed'), {
    reason: /cannot listen on 192.0.2.1:\d+: address not available/,
  });
  const second = await nodenet(['serve', ...replay, '--listen', new URL(url).host]);
  t.match(second, { exitCode: 2, stderr: `nodenet: cannot listen on ${new URL(url).host}: address already in use` });
});

t.test('cycles never overlap, even when each outlasts the interval', async (t) => {
  const stop = new AbortController();
  const steps = [];
  await repeat(0.01, stop.signal, async () => {
    steps.push('start');
    await new Promise((resolve) => setTimeout(resolve, 30));
    if (steps.push('end') === 6) stop.abort();
  });
  t.same(steps, ['start', 'end', 'start', 'end', 'start', 'end']);
});
