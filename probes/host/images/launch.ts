import { type Invocation, WITHHELD } from './config.ts';
import type { Format } from './format.ts';
import type { MergedImage, Resolved } from './merged.ts';

// What runtimes set when neither the image nor the pod does.
const DEFAULT_PATH = '/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin';
const MAX_STEPS = 8;

/** One of the files that must be run, one by the other, to start a container. */
export interface Step {
  /** `program` is what `#!/usr/bin/env` looks for. */
  role: 'entrypoint' | 'interpreter' | 'program' | 'loader';
  /** As the step before it names it. */
  name: string;
  /** Where that leads in the image. */
  path: string;
  /** `unknown`: a volume covers it, or its name is not fully known. */
  format: Format | { kind: 'missing' | 'not-executable' | 'unknown' };
  origin?: string;
  layer?: number;
}

function following({ role, format }: Step): Pick<Step, 'role' | 'name'> | undefined {
  if (role === 'loader') return undefined;
  if (format.kind === 'script') return { role: 'interpreter', name: format.interpreter };
  return format.kind === 'elf' && format.loader ? { role: 'loader', name: format.loader } : undefined;
}

/** Follows the program through PATH, symlinks, shebangs and the dynamic loader, as runc and the kernel do. */
export async function traceLaunch(image: MergedImage, invocation: Invocation): Promise<Step[]> {
  const { program, path = DEFAULT_PATH, workingDir = '/', mountPaths } = invocation;
  if (program === undefined) return [];
  // A volume's path is resolved in the image too: /var/run is often /run.
  const mounts = await Promise.all(mountPaths.map(async (mount) => (await image.resolve(mount)).path));
  const covered = (file: string): boolean => mounts.some((mount) => `${file}/`.startsWith(`${mount}/`));
  const resolve = (file: string): Promise<Resolved> =>
    image.resolve(file.startsWith('/') ? file : `${workingDir}/${file}`, covered);
  const runnable = ({ entry }: Resolved): boolean => entry?.kind === 'file' && entry.executable;

  async function search(name: string): Promise<Resolved | undefined> {
    let unusable: Resolved | undefined;
    for (const folder of path.split(':')) {
      const found = await resolve(`${folder || '.'}/${name}`);
      if (covered(found.path) || runnable(found)) return found;
      if (found.entry) unusable ??= found;
    }
    return unusable;
  }

  async function step(role: Step['role'], name: string): Promise<Step> {
    // The kubelet expands $(VARIABLE) in a pod's command.
    if (name.endsWith(WITHHELD) || name.includes('$(')) return { role, name, path: name, format: { kind: 'unknown' } };
    const searched = (role === 'entrypoint' || role === 'program') && !name.includes('/');
    const found = await (searched ? search(name) : resolve(name));
    // A folder of PATH is the value of a variable, so it is named only when the program is really there.
    if (!found?.entry)
      return {
        role,
        name,
        path: searched ? name : (found?.path ?? name),
        format: { kind: found && covered(found.path) ? 'unknown' : 'missing' },
      };
    const { path, entry, layer } = found;
    if (entry.kind === 'special') throw new Error(`${path} is not a regular file`);
    if (entry.kind !== 'file' || !entry.executable) return { role, name, path, format: { kind: 'not-executable' } };
    return { role, name, path, format: await entry.format(), origin: entry.origin, layer };
  }

  const steps: Step[] = [];
  let viaEnv: string | undefined;
  for (let next: ReturnType<typeof following> = { role: 'entrypoint', name: program }; next;) {
    if (steps.length === MAX_STEPS) throw new Error(`the interpreters of ${program} name each other in a loop`);
    const taken = await step(next.role, next.name);
    steps.push(taken);
    if (taken.format.kind === 'script') viaEnv = taken.format.viaEnv;
    next = following(taken);
    if (!next && viaEnv !== undefined && taken.format.kind === 'elf') {
      next = { role: 'program', name: viaEnv };
      viaEnv = undefined;
    }
  }
  return steps;
}
