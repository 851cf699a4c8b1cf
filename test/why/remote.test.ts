import { PassThrough } from 'node:stream';
import t from 'tap';
import { answerCalls, remoteHost } from '../../agent/why/remote.ts';
import { Absent } from '../../probes/errors.ts';

function linked(host) {
  const [calls, answers, limit] = [new PassThrough(), new PassThrough(), new AbortController()];
  if (host) void answerCalls(host, { nodeName: 'far' }, calls, answers);
  return { answers, limit, remote: remoteHost(answers, calls, Promise.resolve(new Error('it ended')), limit.signal) };
}
const never = () => new Promise(() => {});

t.test('calls overlap, and keep their arguments, values and kinds of error', async (t) => {
  const { host, settings } = await linked({
    never,
    text: async (path, kind = 'default') => `${path}\n\u2028${kind}`,
    status: async () => undefined,
    links: () => Promise.reject(new Absent('no links')),
    routes: () => Promise.reject(new Error('ip failed')),
  }).remote;
  void host.never();
  t.same(settings, { nodeName: 'far' });
  t.equal(await host.text('/é', undefined), '/é\n\u2028default');
  t.equal(await host.status('/'), undefined);
  await t.rejects(host.links(), { name: 'Absent', message: 'no links' });
  await t.rejects(host.routes(), { name: 'Error', message: 'ip failed' });
  await t.rejects(host.later(), { name: 'Error', message: /has no method later/ });
});

t.test('no call outlasts the far end, or the deadline', async (t) => {
  for (const [cut, message] of [
    [({ answers }) => answers.end(), 'it ended'],
    [({ limit }) => limit.abort(new Error('too late')), 'too late'],
  ]) {
    const link = linked({ never });
    const { host } = await link.remote;
    const waiting = host.never();
    cut(link);
    await t.rejects(waiting, { message });
    await t.rejects(host.never(), { message });
  }
});

t.test('something that is no agent is told apart', async (t) => {
  const { answers, remote } = linked();
  answers.write('Welcome!\n');
  await t.rejects(remote, { message: /not that of a nodenet agent/ });
});
