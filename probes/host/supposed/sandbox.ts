import { execa } from 'execa';
import { once } from 'node:events';
import { BadInput } from '../../errors.ts';
import { Disk } from '../io/disk.ts';
import { type NetfilterSource, netfilterSource } from '../net/netfilter/source.ts';
import type { Cycle } from '../source.ts';

const TIMEOUT_SECONDS = 60;

// The administration folders are missing from an ordinary user's PATH. The node's own xtables lock is left alone.
const env = {
  PATH: `${process.env.PATH ?? '/usr/bin:/bin'}:/usr/sbin:/sbin`,
  LC_ALL: 'C',
  XTABLES_LOCKFILE: '/dev/null',
};
const plain = { env, extendEnv: false, reject: false } as const;

/** An empty network namespace with no link to any other, in which the real tools may load rules. */
export interface Sandbox {
  scope: Cycle;
  /** Returns what the tool said if it failed. */
  load(command: string[], input: string): Promise<string | undefined>;
  /** A fresh reading of its rules. */
  read(): NetfilterSource;
}

/** The namespace lasts as long as the process that holds it, which ends with its standard input. */
async function hold(flags: string[], signal: AbortSignal): Promise<number | string> {
  const holder = execa('unshare', [...flags, 'sh', '-c', 'echo && exec cat'], plain);
  signal.addEventListener('abort', () => holder.stdin.end(), { once: true });
  return Promise.race([
    once(holder.stdout, 'data').then(() => holder.pid ?? 0),
    holder.then(({ stderr, code }) => (code === 'ENOENT' ? 'unshare is not installed' : stderr)),
  ]);
}

/** In two steps, because the files in /proc/net go to whoever is root when the network namespace is made. */
const asUser = ['--user', '--map-root-user', 'unshare', '--net'];

/** It goes away when `signal` aborts. */
export async function openSandbox(signal: AbortSignal): Promise<Sandbox> {
  const asRoot = await hold(['--net'], signal);
  const pid = typeof asRoot === 'number' ? asRoot : await hold(asUser, signal);
  if (typeof pid === 'string')
    throw new BadInput(
      `a rule file is read in a throwaway network namespace, which takes Linux and either root or user namespaces (${pid})`,
    );
  const netns = `/proc/${pid}/ns/net`;
  const userns = pid === asRoot ? undefined : `/proc/${pid}/ns/user`;
  const disk = new Disk('/');
  const scope: Cycle = { options: { hostRoot: '/', whole: true }, signal, netns, userns, disk, ownDisk: disk };
  const enter = [...(userns ? [`--user=${userns}`, '--preserve-credentials'] : []), `--net=${netns}`, '--'];
  return {
    scope,
    read: () => netfilterSource()(scope),
    async load(command, input) {
      const options = { ...plain, input, stdout: 'ignore', timeout: TIMEOUT_SECONDS * 1000 } as const;
      // nft opens /dev/stdin, which works for a pipe and not for the socket that Node gives a child.
      const piped = ['sh', '-c', 'cat | "$@"', 'sh', ...command];
      const { failed, timedOut, exitCode, stderr } = await execa('nsenter', [...enter, ...piped], options);
      if (exitCode === 127) throw new BadInput(`${command[0] ?? ''} is not installed, and is needed to read the file`);
      if (timedOut) return `it did not finish in ${TIMEOUT_SECONDS} s`;
      return failed ? stderr : undefined;
    },
  };
}

/** Rules can name an interface by its index, which must exist. Every kernel that runs pods can make a bridge. */
export async function addLinks(sandbox: Sandbox, names: string[]): Promise<void> {
  const lines = names
    .filter((name) => /^[\w.@+-]{1,15}$/.test(name))
    .map((name) => `link add name ${name} type bridge\n`);
  if (lines.length > 0) await sandbox.load(['ip', '-force', '-batch', '-'], lines.join(''));
}
