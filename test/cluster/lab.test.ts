import { once } from 'node:events';
import { existsSync, readFileSync } from 'node:fs';
import { execa } from 'execa';
import t from 'tap';
import { needsCluster } from '../lab/cluster.ts';
import { eventually, projectRoot } from '../lab/namespace.ts';

t.setTimeout(600_000);

const machineWide = ['vm/overcommit_memory', 'kernel/panic', 'kernel/panic_on_oops', 'kernel/keys/root_maxkeys'];
const settings = () => machineWide.map((path) => readFileSync(`/proc/sys/${path}`, 'utf8'));

const owner = `
  import { startCluster } from './test/lab/cluster.ts';
  const { controlPlane, nodes } = await startCluster({ teardown() {} });
  console.log(JSON.stringify({ pids: [controlPlane, ...nodes].map(({ pid }) => pid), roots: nodes.map(({ root }) => root) }));`;

t.test('a cluster whose test is killed leaves nothing on the machine', { skip: needsCluster() }, async (t) => {
  const before = settings();
  const args = ['--import', 'tsx', '--input-type=module', '--eval', owner];
  const test = execa(process.execPath, args, { cwd: projectRoot, reject: false });
  const failed = test.then(({ stderr }) => Promise.reject(new Error(stderr)));
  const { pids, roots } = JSON.parse(await Promise.race([once(test.stdout, 'data'), failed]));
  const cgroups = roots.flatMap((root) => readFileSync(`${root}/run/cgroups`, 'utf8').trim().split('\n'));
  const traces = [...pids.map((pid) => `/proc/${pid}/ns/net`), ...roots, ...cgroups];
  t.same(traces.filter(existsSync), traces);

  test.kill('SIGKILL');
  await t.resolves(eventually('the cluster to vanish', () => !traces.some(existsSync)));
  t.same(settings(), before);
});
