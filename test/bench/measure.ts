// CPU and memory of a program together with its children.
import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { eventually, nodenetCommand } from '../lab/namespace.ts';

const TICKS_PER_SECOND = 100;
const SAMPLE_MS = 5;

/** As the image runs it. */
export const env = Object.fromEntries(
  [.../^ENV .*/m.exec(readFileSync('Dockerfile', 'utf8'))[0].matchAll(/(\w+)=(?:"([^"]*)"|(\S+))/g)].map(
    ([, name, quoted, bare]) => [name, quoted ?? bare],
  ),
);

const mean = (values) => values.reduce((sum, value) => sum + value) / values.length;

export const TIME = ['/usr/bin/time', '-f', '%U %S %M'];

/** From a run under `TIME`: its CPU seconds, and the peak MiB of its largest single process. */
export function costOf({ stderr }) {
  const [user, system, kib] = stderr.split('\n').at(-1).split(' ').map(Number);
  return { cpu: user + system, mib: kib / 1024 };
}

export const timed = async (where, command) =>
  costOf(await where.start([...TIME, ...command], { env, stdout: 'ignore' }));

/** Takes the measures in turns, so that the machine's moods fall on all alike. Gives mean CPU and peak memory. */
export async function inTurns(rounds, ...measures) {
  const runs = measures.map(() => []);
  for (let round = 0; round < rounds; round++) {
    for (const [index, measure] of measures.entries()) runs[index].push(await measure());
  }
  return runs.map((all) => ({ cpu: mean(all.map(({ cpu }) => cpu)), mib: Math.max(...all.map(({ mib }) => mib)) }));
}

export const timedCheck = (where, ...args) => timed(where, [...nodenetCommand, 'check', ...args]);

function proc(pid, file) {
  try {
    return readFileSync(`/proc/${pid}/${file}`, 'utf8');
  } catch {
    return '';
  }
}

export const childrenOf = (pid) => proc(pid, `task/${pid}/children`).split(' ').filter(Boolean);
const residentMib = (pid) => Number(/^VmRSS:\s*(\d+)/m.exec(proc(pid, 'status'))?.[1] ?? 0) / 1024;

/** Its own time, and that of the children that it has waited for. */
function cpuSeconds(pid) {
  const fields = proc(pid, 'stat').split(') ')[1].split(' ');
  return fields.slice(11, 15).reduce((sum, ticks) => sum + Number(ticks), 0) / TICKS_PER_SECOND;
}

/** Until it has run its program, a child shows its parent's memory. */
function treeMib(pid) {
  const tools = childrenOf(pid).filter((child) => proc(child, 'comm') !== proc(pid, 'comm'));
  return tools.reduce((sum, child) => sum + residentMib(child), residentMib(pid));
}

const descendants = (pid) => childrenOf(pid).flatMap((child) => [child, ...descendants(child)]);

/** The one agent that this process has started, in `where`. */
export async function watch(where) {
  const get = (path) => where.sh(`curl -sf http://127.0.0.1:20260${path}`);
  const lastCycle = async () => /^nodenet_last_cycle.* (.+)/m.exec(await get('/metrics'))[1];
  await eventually('the first cycle', lastCycle, 120);
  const pid = descendants(process.pid).find((it) =>
    proc(it, 'cmdline').startsWith([...nodenetCommand, 'serve'].join('\0')),
  );

  /** Resolves to the time in seconds at which the last of them ended. */
  async function cycles(count, pollMs = 500) {
    const seen = new Set();
    while (seen.add(await lastCycle()).size <= count) await sleep(pollMs);
    return Number([...seen].at(-1));
  }
  return {
    pid,
    get,
    cycles,
    /** The CPU time of a cycle. The interval must be well over `pollMs`. Each poll is a scrape, whose cost is counted too. */
    async cpu(count, pollMs) {
      const start = await cycles(1, pollMs);
      const before = cpuSeconds(pid);
      const end = await cycles(count, pollMs);
      const used = cpuSeconds(pid) - before;
      return { cpu: used / count, millicores: (1000 * used) / (end - start) };
    },
    /** The peak over some cycles. Sampling slows the agent, so it is never done while CPU time is measured. */
    async mib(count) {
      let peak = 0;
      const sampler = setInterval(() => (peak = Math.max(peak, treeMib(pid))), SAMPLE_MS);
      await cycles(count);
      clearInterval(sampler);
      return peak;
    },
    async stop() {
      process.kill(Number(pid));
      await eventually('the agent to end', () => !proc(pid, 'cmdline'));
    },
  };
}

export function serve(lab, interval, moreEnv = {}) {
  lab.node.nodenet(['serve', '--host-root', lab.root, '--interval', interval], { env: { ...env, ...moreEnv } });
  return watch(lab.node);
}
