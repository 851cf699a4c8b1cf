// A running `nodenet serve`, and reports made without a node.
import { createInterface } from 'node:readline';
import { assemble } from '../../agent/assemble.ts';
import { Ledger } from '../../agent/ledger.ts';
import { eventually, nodenet } from './namespace.ts';

/** Starts the agent on a free port of loopback, and waits for it to listen. `run` may start it in a namespace. */
export async function startAgent(t, args, { run = nodenet, ...options } = {}) {
  const child = run(['serve', '--listen', '127.0.0.1:0', ...args], options);
  t.teardown(() => child.kill('SIGKILL'));
  const log = [];
  createInterface({ input: child.stdout }).on('line', (line) => log.push(JSON.parse(line)));
  const logged = (msg, more = {}) =>
    eventually(`"${msg}" in the log`, () =>
      log.find((line) => Object.entries({ msg, ...more }).every(([key, value]) => line[key] === value)),
    );
  const failed = child.then(({ stderr }) => Promise.reject(new Error(`the agent ended: ${stderr}`)));
  failed.catch(() => {});
  const { url } = await Promise.race([logged('listening'), failed]);
  return { child, log, logged, url };
}

export const problem = (subject, severity = 'critical', more = {}) => ({
  subject,
  severity,
  summary: `${subject} is broken`,
  impact: [],
  evidence: [],
  remedy: { text: 'Mend it' },
  ...more,
});

export const NOW = Date.parse('2026-12-25T04:00:00Z');

/** `results` maps a check's id to its problems, or to a result's fields. */
export function enter(results, { ledger = new Ledger([]), now = NOW, node = 'worker-2' } = {}) {
  const list = Object.entries(results).map(([id, result]) => ({
    id,
    seconds: 0,
    problems: [],
    ...(Array.isArray(result) ? { problems: result } : result),
  }));
  return assemble({ node, now, results: list }, ledger);
}

export const reportOf = (results, options) => enter(results, options).report;
