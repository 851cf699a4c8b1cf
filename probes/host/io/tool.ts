import { execa, type ResultPromise } from 'execa';
import { subscribe } from 'node:diagnostics_channel';
import { EventEmitter, once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { MAX_OUTPUT_MIB, ToolOutputBuffer } from './tool-output.ts';

const TIMEOUT_SECONDS = 15;
const KILL_WAIT_MS = 2000;
const MAX_STDERR_BYTES = 4096;

// The administration folders are missing from an ordinary user's PATH.
const PATH = `${process.env.PATH ?? '/usr/bin:/bin'}:/usr/sbin:/sbin`;

// A child that waits inside the kernel outlives SIGKILL. Starting its command again would only add another.
const dying = new Map<string, string>();

export interface ToolOutput {
  stdout: Buffer;
  stderr: string;
}

/** A bound on one tool's output, below the general one. `about` says how much that is: `200,000 routes`. */
export interface OutputLimit {
  mib: number;
  about: string;
}

/** A tool that did not succeed. `exitCode` is set when it ran to its end, `missing` when it is not installed. */
export class ToolError extends Error {
  stderr = '';
  exitCode: number | undefined;
  missing = false;
}

// With no descriptor left for a child's pipes, execa throws before it listens to that child, whose error would then
// end the agent.
subscribe('child_process', (message) => {
  const child = typeof message === 'object' && message && 'process' in message && message.process;
  if (child instanceof EventEmitter) child.on('error', () => undefined);
});

const unbuffered = { extendEnv: false, stdin: 'ignore', buffer: false, reject: false } as const;

function start(program: string, args: string[]): ResultPromise<typeof unbuffered> {
  try {
    return execa(program, args, { ...unbuffered, env: { PATH, LC_ALL: 'C' } });
  } catch (cause) {
    throw new ToolError(`${program} could not be started: too many open files`, { cause });
  }
}

/** Runs one of the agent's own programs, with no shell, within bounds on time and output. */
export async function runTool(
  signal: AbortSignal,
  program: string,
  args: string[],
  limit?: OutputLimit,
): Promise<ToolOutput> {
  signal.throwIfAborted();
  const command = [program, ...args].join(' ');
  if (dying.has(command)) throw new ToolError(`${command} ${dying.get(command) ?? ''}, and has still not ended`);
  const child = start(program, args);
  let stopped: string | undefined;
  const killed = new EventEmitter();
  // Closing the pipes too means that a grandchild which holds them cannot keep the call open.
  const stop = (why: string): void => {
    if (stopped !== undefined) return;
    stopped = why;
    child.kill('SIGKILL');
    child.stdout.destroy();
    child.stderr.destroy();
    killed.emit('killed');
  };
  const cancel = (): void => stop('was cancelled');
  const timer = setTimeout(() => stop(`did not finish in ${TIMEOUT_SECONDS} s`), TIMEOUT_SECONDS * 1000);
  signal.addEventListener('abort', cancel);

  const output = new ToolOutputBuffer();
  let stderr = '';
  let printed = 0;
  child.stdout.on('data', (chunk: Buffer) => {
    if (limit && (printed += chunk.length) > limit.mib * 2 ** 20)
      stop(`printed too much: the limit is ${limit.mib} MiB, which is about ${limit.about}`);
    if (stopped === undefined && !output.add(chunk)) stop(`printed too much: the limit is ${MAX_OUTPUT_MIB} MiB`);
  });
  child.stderr.on('data', (chunk: Buffer) => {
    if (stderr.length < MAX_STDERR_BYTES) stderr += chunk.toString('utf8', 0, MAX_STDERR_BYTES);
  });
  const givenUp = once(killed, 'killed').then(() => sleep(KILL_WAIT_MS));
  const result = await Promise.race([child, givenUp]);
  clearTimeout(timer);
  signal.removeEventListener('abort', cancel);
  if (result && !result.failed && stopped === undefined) return { stdout: output.take(signal), stderr };
  output.discard();
  if (!result) {
    dying.set(command, stopped ?? '');
    void child.then(() => dying.delete(command));
    throw new ToolError(`${command} ${stopped ?? ''}`);
  }

  const missing = result.code === 'ENOENT';
  const complaint = stderr.trim().split('\n')[0] || (result.code ?? `exit code ${result.exitCode ?? 'unknown'}`);
  const why = stopped ?? (result.signal ? `was killed by ${result.signal}` : `failed: ${complaint}`);
  const error = new ToolError(missing ? `${program} is not installed` : `${command} ${why}`);
  throw Object.assign(error, { stderr, missing, exitCode: stopped === undefined ? result.exitCode : undefined });
}
