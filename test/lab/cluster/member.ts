// What the control plane and the nodes have in common: ways to run a command there.
import { execa } from 'execa';
import { cleanEnvironment } from './programs.ts';

/** `enter` is the command line that leads into the member's namespaces. */
export function member({ name, ip, pid, root, enter, env }) {
  const environment = { ...cleanEnvironment, ...env };
  const exec = (command, options = {}) =>
    execa(enter[0], [...enter.slice(1), ...command], {
      extendEnv: false,
      ...options,
      env: { ...environment, ...options.env },
    });
  return {
    name,
    ip,
    pid,
    /** The folder under which the test finds the member's files. */
    root,
    /** The command line that runs, there, whatever is appended to it. */
    enter: ['env', '-i', ...Object.entries(environment).map((pair) => pair.join('=')), ...enter],
    /** Runs a program there. The result is execa's. */
    exec,
    /** Runs shell lines there, stopping at the first that fails, and returns their output. */
    sh: async (script, options = {}) => (await exec(['bash', '-euo', 'pipefail', '-c', script], options)).stdout,
    /** Starts a program there that runs until the cluster ends. */
    start: (command, options = {}) => exec(command, { reject: false, ...options }),
  };
}
