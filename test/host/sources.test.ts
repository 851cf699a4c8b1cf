import { copyFileSync } from 'node:fs';
import t from 'tap';
import { Absent } from '../../probes/errors.ts';
import { keptFlags } from '../../probes/host/processes.ts';
import { recordingMachine, replayMachine } from '../../probes/host/recording.ts';
import { runTool } from '../../probes/host/io/tool.ts';
import { scratch } from '../lab/host.ts';
import { eventually, namespace, needsRoot } from '../lab/namespace.ts';

const never = new AbortController().signal;

/** One call of the live Host, made inside a namespace. */
async function ask(ns, call) {
  const script = `import { liveMachine } from './probes/host/live.ts';
    console.log(JSON.stringify(await liveMachine({ hostRoot: '/' }).open(new AbortController().signal).${call}));`;
  return JSON.parse((await ns.exec([process.execPath, '--import', 'tsx', '--input-type=module', '-e', script])).stdout);
}

t.test('a tool that fails is an error that says how', async (t) => {
  const sh = (script, signal = never) => runTool(signal, 'sh', ['-c', script]);
  t.equal(String((await sh('echo fine')).stdout), 'fine\n');
  await t.rejects(runTool(never, 'no-such-tool', []), { message: 'no-such-tool is not installed', missing: true });
  await t.rejects(sh('echo why >&2; exit 3'), { message: /failed: why$/, exitCode: 3 });
  await t.rejects(sh('kill -9 $$'), { message: /was killed by SIGKILL$/, exitCode: undefined });
  await t.rejects(runTool(never, 'yes', []), { message: /^yes printed too much/ });
  await t.rejects(sh('sleep 20 & wait', AbortSignal.timeout(100)), { message: /was cancelled$/ });
});

t.test('large outputs stay apart, though their memory is used again', async (t) => {
  const numbers = (count) => Array.from({ length: count }, (_, index) => `${index + 1}\n`).join('');
  for (const counts of [
    [500_000, 300_000],
    [200_000, 400_000, 10],
  ]) {
    const cycle = new AbortController();
    const outputs = await Promise.all(counts.map((count) => runTool(cycle.signal, 'seq', [`${count}`])));
    t.same(
      outputs.map(({ stdout }, index) => String(stdout) === numbers(counts[index])),
      counts.map(() => true),
    );
    cycle.abort();
  }
});

t.test('only the listed flags of a process are kept', async (t) => {
  const args = ['--token=SECRET', '--password', 'SECRET', '--port', '1', '-c=a=b', '--bare', '--port=2', 'SECRET'];
  t.same(keptFlags(args, ['port', 'c', 'bare']), [
    ['port', '1'],
    ['c', 'a=b'],
    ['bare', 'true'],
    ['port', '2'],
  ]);
});

t.test("a nested cluster's kubelet is told from the node's", { skip: needsRoot('unshare') }, async (t) => {
  const ns = await namespace(t);
  const kubelet = `${scratch(t)}/kubelet`;
  copyFileSync('/bin/bash', kubelet);
  ns.start([kubelet, '-c', 'read', '-', '--port=1']);
  ns.start(['unshare', '--net', kubelet, '-c', 'read', '-', '--port=2']);
  await eventually('both', async () => (await ns.sh('pgrep -cx kubelet')) === '2');
  const found = (await ask(ns, 'processes()')).map(
    ({ program, flags, hostNetwork }) => `${program} ${flags} ${hostNetwork}`,
  );
  t.same(found.sort(), ['kubelet port,1 true', 'kubelet port,2 false']);
});

t.test('listeners tell a socket of both families from one of IPv6 alone', { skip: needsRoot('ss') }, async (t) => {
  const ns = await namespace(t);
  const options = [
    { port: 1, host: '::' },
    { port: 2, host: '::', ipv6Only: true },
    { port: 3, host: '127.0.0.1' },
  ];
  const script = `for (const it of ${JSON.stringify(options)}) net.createServer().listen(it); net.connect(1, '127.0.0.1')`;
  ns.start([process.execPath, '-e', script]);
  await eventually('the connection', () => ns.sh('ss -Ht state established'));
  const listeners = await ask(ns, 'listeners()');
  t.same(listeners.map(({ address, port }) => `${port} ${address}`).sort(), ['1 *', '2 ::', '3 127.0.0.1']);
  t.match(
    (await ask(ns, 'connections(1)')).filter(({ localPort }) => localPort === 1),
    [{ local: '127.0.0.1', remote: '127.0.0.1' }],
  );
});

t.test('a replay gives back values, absences and errors, and admits what it does not hold', async (t) => {
  const answers = {
    a: () => 'text',
    gone: () => undefined,
    absent: () => Promise.reject(new Absent('none')),
    bad: () => Promise.reject(new Error('denied')),
  };
  const recording = { baseline: {}, main: {} };
  const recorder = recordingMachine({ open: () => ({ text: async (path) => answers[path]() }) }, recording).open(never);
  await Promise.allSettled(Object.keys(answers).map((path) => recorder.text(path)));

  const host = replayMachine(JSON.parse(JSON.stringify(recording))).open(never);
  t.equal(await host.text('a'), 'text');
  t.equal(await host.text('gone'), undefined);
  await t.rejects(host.text('absent'), { name: 'Absent' });
  await t.rejects(host.text('bad'), { name: 'Error', message: 'denied' });
  await t.rejects(host.text('new'), { message: 'the snapshot does not hold text("new")' });
});
