import { execa } from 'execa';
import { once } from 'node:events';
import { mkdtemp, rm } from 'node:fs/promises';
import { get, type IncomingMessage } from 'node:http';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import type { Readable, Writable } from 'node:stream';
import type * as z from 'zod';
import { BadInput } from '../../probes/errors.ts';
import { readAtMost } from '../../probes/host/io/body.ts';
import { within } from '../../probes/host/io/clock.ts';
import { sh } from '../../probes/shell.ts';
import type { Options } from '../options.ts';

const MAX_LIST_BYTES = 500 * 2 ** 20;
const MAX_ANSWER_MIB = 16;
const PROXY_START_SECONDS = 30;

export type ProxyGet = (
  path: string,
  headers: Record<string, string>,
  seconds: number,
) => Promise<{ status: number; body: string }>;

/** A kubectl that is running. */
export interface Session {
  stdin: Writable;
  stdout: Readable;
  /** Resolves once it has ended, with its last words. */
  ended: Promise<Error>;
}

function failure(args: string[], { code, stderr }: { code?: string; stderr: string }): BadInput {
  if (code === 'ENOENT') return new BadInput('kubectl is not on PATH');
  return new BadInput(`kubectl ${args.slice(0, 2).join(' ')} failed: ${stderr.trim().split('\n').at(-1) ?? ''}`);
}

/** The person's own kubectl, so that every way of logging in works. */
export class Kubectl {
  readonly #flags: string[];

  constructor({ kubeconfig, context }: Options) {
    this.#flags = Object.entries({ kubeconfig, context }).flatMap(([name, value]) =>
      value ? [`--${name}=${value}`] : [],
    );
  }

  async run(args: string[]): Promise<string> {
    // A login plugin may need the terminal.
    const result = await execa('kubectl', [...args, ...this.#flags], {
      stdin: 'inherit',
      maxBuffer: MAX_LIST_BYTES,
      reject: false,
    });
    if (result.failed) throw failure(args, result);
    return result.stdout;
  }

  /** A command line for the person to run, aimed at the same cluster. */
  line(...args: string[]): string {
    return sh`kubectl ${[...this.#flags, ...args]}`;
  }

  /** Runs `command` in a pod's container, until its input is closed or this process ends. */
  exec(namespace: string, pod: string, container: string, command: string[]): Session {
    const args = ['exec', pod, '--stdin', `--namespace=${namespace}`, `--container=${container}`];
    const child = execa('kubectl', [...args, ...this.#flags, '--', ...command], {
      buffer: { stdout: false },
      reject: false,
    });
    const ended = child.then(({ code, stderr }) =>
      // kubectl's own last line only repeats the exit code of the command.
      failure(args, { code, stderr: stderr.replace(/\n+command terminated with exit code \d+\s*$/, '') }),
    );
    return { stdin: child.stdin, stdout: child.stdout, ended };
  }

  async json<T>(args: string[], schema: z.ZodType<T>): Promise<T> {
    const output = await this.run([...args, '--output=json']);
    try {
      return schema.parse(JSON.parse(output));
    } catch (cause) {
      throw new BadInput(`kubectl ${args.slice(0, 2).join(' ')} printed something other than the expected JSON`, {
        cause,
      });
    }
  }

  /** One `kubectl proxy` serves every agent's request, and unlike `kubectl get --raw` it passes headers on. */
  async withProxy<T>(use: (get: ProxyGet) => Promise<T>): Promise<T> {
    // The proxy acts with the person's rights, so where it can it listens in a folder that only they can enter.
    const folder = await mkdtemp(join(tmpdir(), 'nodenet-'));
    const socketPath = process.platform === 'win32' ? undefined : join(folder, 'proxy');
    const args = [
      'proxy',
      socketPath ? `--unix-socket=${socketPath}` : '--port=0',
      '--accept-paths=/pods/[^/]+/proxy/(findings|history|settings)$',
    ];
    const proxy = execa('kubectl', [...args, ...this.#flags], { stdin: 'inherit', reject: false });
    try {
      const ended = proxy.then((result) => Promise.reject(failure(args, result)));
      const banner = await within(
        PROXY_START_SECONDS,
        'starting kubectl proxy',
        Promise.race([once(proxy.stdout, 'data'), ended]),
      );
      const port = /:(\d+)\s*$/.exec(String(banner))?.[1];
      return await use(async (path, headers, seconds) => {
        const options = {
          socketPath,
          port,
          path,
          headers,
          host: '127.0.0.1',
          signal: AbortSignal.timeout(seconds * 1000),
        };
        const response = await new Promise<IncomingMessage>((resolve, reject) =>
          get(options, resolve).on('error', reject),
        );
        const body = (await readAtMost(response, MAX_ANSWER_MIB)).toString();
        return { status: response.statusCode ?? 0, body };
      });
    } finally {
      proxy.kill();
      await proxy;
      await rm(folder, { recursive: true, force: true });
    }
  }
}
