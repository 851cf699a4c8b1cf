// Network namespaces for tests on the real kernel. None has a name or a link to the machine's network,
// and each ends with the test that made it, even if that test is killed.
import { spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { execa } from 'execa';

export const projectRoot = fileURLToPath(new URL('../..', import.meta.url));

/** The command line of nodenet: the build under `npm test`, and the source when a test file is run by itself. */
export const nodenetCommand = process.env.NODENET_TEST_BUILD
  ? [process.execPath, `${projectRoot}dist/agent/main.js`]
  : [process.execPath, '--import', import.meta.resolve('tsx'), `${projectRoot}agent/main.ts`];

/** The `skip` option of a test that needs root and these programs: the reason, or false. */
export function needsRoot(...programs) {
  if (process.getuid() !== 0 || process.env.NODENET_TEST_QUICK) return 'needs root';
  const missing = programs.filter((program) => spawnSync('sh', ['-c', 'command -v "$0"', program]).status !== 0);
  return missing.length > 0 && `needs ${missing.join(', ')}: run test/lab/install.sh`;
}

/** Runs nodenet where the test runs. It never rejects: look at `exitCode`. */
export function nodenet(args, options = {}) {
  const [program, ...rest] = nodenetCommand;
  return execa(program, [...rest, ...args], { reject: false, ...options });
}

/** A guest sets this, because it starts a program many times more slowly. */
const SLOWNESS = Number(process.env.NODENET_LAB_SLOWNESS ?? 1);

/** Polls until `probe` gives something truthy, and returns that. A costly probe is run less often, to leave CPU for others. */
export async function eventually(what, probe, seconds = 60) {
  const deadline = performance.now() + seconds * SLOWNESS * 1000;
  for (let failure; ;) {
    const started = performance.now();
    try {
      const result = await probe();
      if (result) return result;
    } catch (error) {
      failure = error;
    }
    if (performance.now() > deadline) throw new Error(`timed out waiting for ${what}`, { cause: failure });
    await sleep(Math.min(200 + 2 * (performance.now() - started), SLOWNESS * 1000));
  }
}

/** A new network namespace with loopback up, and its own mounts and processes. */
export async function namespace(t) {
  // The holder is process 1 there. It ends when its standard input closes, and takes every other process along.
  const flags = ['--net', '--mount', '--pid', '--fork', '--kill-child', '--mount-proc'];
  const holder = execa('unshare', [...flags, 'sh', '-c', 'ip link set lo up && echo up && exec cat'], {
    reject: false,
  });
  await Promise.race([once(holder.stdout, 'data'), holder.then(({ stderr }) => Promise.reject(new Error(stderr)))]);
  t.teardown(async () => {
    holder.stdin.end();
    await holder;
  });
  const ns = `/proc/${holder.pid}/ns`;
  const enter = [`--net=${ns}/net`, `--mount=${ns}/mnt`, `--pid=${ns}/pid_for_children`, `--wd=${projectRoot}`, '--'];
  const exec = (command, options = {}) => execa('nsenter', [...enter, ...command], options);
  return {
    pid: holder.pid,
    /** Runs a program there. The result is execa's. */
    exec,
    /** Runs shell lines there, stopping at the first that fails, and returns their output. */
    sh: async (script, options = {}) => (await exec(['bash', '-euo', 'pipefail', '-c', script], options)).stdout,
    /** Starts a program there that runs until the namespace ends. */
    start: (command, options = {}) => exec(command, { reject: false, ...options }),
    nodenet: (args, options = {}) => exec([...nodenetCommand, ...args], { reject: false, ...options }),
    /** The report of one pass. */
    async check(...args) {
      const { stdout, stderr } = await this.nodenet(['check', '-o', 'json', ...args]);
      if (!stdout) throw new Error(stderr);
      return JSON.parse(stdout);
    },
  };
}

/** Joins two namespaces with a pair of veth links, and sets both up. */
export async function connect(a, aLink, b, bLink) {
  const pair = ['link', 'add', aLink, 'netns', `${a.pid}`, 'type', 'veth', 'peer', 'name', bLink, 'netns', `${b.pid}`];
  await execa('nsenter', [`--net=/proc/${a.pid}/ns/net`, 'ip', ...pair]);
  await Promise.all([a.exec(['ip', 'link', 'set', aLink, 'up']), b.exec(['ip', 'link', 'set', bLink, 'up'])]);
}
