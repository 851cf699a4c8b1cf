// Runs the tests that need no root and start no agent, on the source. They share one process, because starting one
// takes longer than most of them do.
import { once } from 'node:events';
import { readdirSync } from 'node:fs';
import t from 'tap';

const folders = [
  'cni',
  'conntrack',
  'dns',
  'image',
  'kubelet',
  'node',
  'packet',
  'proxy',
  'route',
  'witness',
  'pod',
  'traffic',
  'snapshots',
  'sysctl',
];
// These run the command many times, or wait for timeouts.
const slow = ['image/archive.test.ts', 'image/runtime.test.ts', 'kubelet/dial.test.ts', 'packet/sources.test.ts'];

process.env.NODENET_TEST_QUICK = '1';
t.setTimeout(0);
// A teardown of the root test would make tap end it after the first file.
const teardowns = [];
t.teardown = (teardown) => teardowns.push(teardown);

for (const file of readdirSync('test', { recursive: true }).sort()) {
  if (!file.endsWith('.test.ts') || !folders.includes(file.split('/')[0]) || slow.includes(file)) continue;
  await import(`./${file}`);
  // One file's tests must end before the next file keeps the process busy.
  if (!t.idle) await once(t, 'idle');
}

for (const teardown of teardowns) await teardown();
