// Runs the test files named as arguments, or all, against the build. Prints each file's result and what failed or was
// skipped, and then the totals. In CI a skipped test is a failure.
import { readdirSync } from 'node:fs';
import { createInterface } from 'node:readline';
import { PassThrough } from 'node:stream';
import t from 'tap';

const FILE_TIMEOUT_MS = 20 * 60_000;

const quick = process.argv[2] === '--quick';
const wanted = process.argv.slice(quick ? 3 : 2).map((path) => path.replace(/^\.\//, ''));
const files = readdirSync('test', { recursive: true })
  .map((path) => `test/${path}`)
  .filter((path) => path.endsWith('.test.ts') && (wanted.length === 0 || wanted.some((it) => path.startsWith(it))))
  .sort();
if (files.length === 0) throw new Error(`no test file is under ${wanted.join(', ')}`);

const output = new PassThrough();
t.pipe(output);
const routine = /^\s*$|^\s*(# Subtest|# time=|1\.\.\d+$|TAP version)|^\s+ok (?!.*# SKIP)/;
createInterface({ input: output }).on(
  'line',
  (line) => routine.test(line) || (quick && line.includes('# SKIP')) || console.log(line),
);

// The tests on a cluster take longest, so they start first. The guest is far too slow beside a cluster, so it waits.
const isLong = (file) => file.startsWith('test/cluster/');
const env = { ...process.env, NODENET_TEST_BUILD: quick ? '' : '1', TAP_TIMEOUT: '0' };
// With NODE_OPTIONS, tap would measure coverage in every Node process that a test starts, which makes each much slower.
const command = ['-u', 'NODE_OPTIONS', process.execPath, '--import', 'tsx'];
const run = (file) => t.spawn('env', [...command, file], { env, timeout: FILE_TIMEOUT_MS }, file);

t.setTimeout(0);
t.jobs = Number(process.env.TAP_JOBS ?? 3);
if (quick) run('test/quick.ts');
else for (const file of [...files.filter(isLong), ...files.filter((file) => !isLong(file))]) run(file);

process.on('exit', () => {
  const { pass, fail, skip } = t.counts;
  console.log(`${pass} passed, ${fail} failed${skip ? `, ${skip} skipped` : ''}`);
  if (!t.passing() || (skip && process.env.CI && !quick)) process.exitCode = 1;
});
