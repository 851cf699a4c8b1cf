// Runs checks in the test's own process on a namespace's real rules, routes and processes.
// Unlike the command line, it starts once, and lets a test stand in for the API server or the clock.
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import { Absent } from '../../probes/errors.ts';
import { Facts } from '../../probes/facts.ts';
import { hostFrom } from '../../probes/host/intercept.ts';
import { runCheck } from '../../probes/inspect.ts';

const server = fileURLToPath(new URL('host-server.ts', import.meta.url));

export const HOUR = 3_600_000;

/** `host` replaces Host methods, each with a function or with the value that it returns. */
export function inspector(space, usualRoot) {
  const child = space.start([process.execPath, '--import', import.meta.resolve('tsx'), server], { buffer: false });
  const pending = new Map();
  createInterface(child.stdout).on('line', (line) => {
    const { id, value, error, absent } = JSON.parse(line);
    const { resolve, reject } = pending.get(id);
    if (error === undefined) resolve(value);
    else reject(absent ? new Absent(error) : new Error(error));
  });
  let cycles = 0;

  function facts({ host = {}, root = usualRoot, memory, settings = { nodeName: 'node' } } = {}) {
    const cycle = cycles++;
    const replaced = { clock: () => ({ now: Date.now(), bootedAt: Date.now() - HOUR }), ...host };
    const call = async (method, args) => {
      if (method in replaced)
        return typeof replaced[method] === 'function' ? replaced[method](...args) : replaced[method];
      return new Promise((resolve, reject) => {
        const id = pending.size;
        pending.set(id, { resolve, reject });
        child.stdin.write(`${JSON.stringify({ id, cycle, hostRoot: root, method, args })}\n`);
      });
    };
    return new Facts(hostFrom(call), settings, memory);
  }

  const judge = (check, options) => runCheck(check, facts(options));
  return {
    facts,
    judge,
    /** The check's problems. It throws when the check could not decide. */
    async problems(check, options) {
      const { problems, undecided } = await judge(check, options);
      if (undecided) throw new Error(`${check.id}: ${undecided}`);
      return problems;
    },
  };
}

/** Runs a remedy's lines as an operator would. */
export const run = (space, lines) => space.sh(lines.join('\n'));
