// A program that a test can stop and start again on a member of the cluster.
import { readFileSync, rmSync } from 'node:fs';
import { eventually } from '../namespace.ts';

const READY_SECONDS = 180;
const LOG_LINES_SHOWN = 15;

/**
 * `prepare(...args)` gets the arguments of `start`, writes the program's config, and returns its command line.
 * `ready` is a shell line that succeeds once the program serves.
 */
export function daemon(member, name, { prepare, ready = 'true' }) {
  const [pidFile, logFile] = [`/run/${name}.pid`, `/run/${name}.log`];
  const log = () => readFileSync(member.root + logFile, 'utf8');
  let running;

  async function stop() {
    if (!running) return;
    // An API server that is asked nicely waits up to a minute for its watchers.
    await member.sh(`kill -KILL "$(cat ${pidFile})"`, { reject: false });
    await running;
  }

  /** Stops the program if it runs, starts it, and waits until it serves. */
  async function start(...args) {
    await stop();
    rmSync(member.root + pidFile, { force: true });
    const script = `exec >>${logFile} 2>&1; echo $$ >${pidFile}; exec "$@"`;
    running = member.start(['sh', '-c', script, name, ...prepare(...args)], { stdio: 'ignore' }).then(() => {
      running = undefined;
    });
    const serves = () => member.sh(`test -s ${pidFile}; ${ready}`).then(() => true);
    await eventually(`${name} on ${member.name}`, () => !running || serves(), READY_SECONDS);
    if (!running) {
      throw new Error(`${name} ended on ${member.name}:\n${log().split('\n').slice(-LOG_LINES_SHOWN).join('\n')}`);
    }
  }

  return { start, stop, log };
}
