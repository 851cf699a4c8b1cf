import { Absent, messageOf } from '../errors.ts';
import type { AccountFile, AccountLookup } from '../host/images/accounts.ts';
import type { ImageConfig, Invocation } from '../host/images/config.ts';
import type { Step } from '../host/images/launch.ts';
import type { FromFiles } from '../host/images/source.ts';
import { cpuOf, isKnownCpu, runs } from '../node/cpus.ts';

export interface Image {
  id: string;
  /** A tag where it has one. */
  name: string;
  config: ImageConfig;
}

/** `unsupported`: the store is of a kind that cannot be read, as opposed to a read that failed. */
export type Reading<T> = FromFiles<T> | { error: string; unsupported: boolean };

export interface Purpose {
  /**
   * `sandbox`: the runtime's pause image. `archive`: one image of a file, on the platform that it is meant for.
   * `suspect`: an image that no container uses, while some pod has no container and nothing tells which image it wants.
   */
  role: 'container' | 'sandbox' | 'archive' | 'suspect';
  /** The subject of a sentence: "pod web/api, container app". */
  who: string;
  /** Its name in `runtime`. */
  runtime: string;
  /** The CPU that it must run on. */
  cpu: string;
  /** It is running, or ran to a clean end. That refutes "cannot start". */
  started?: boolean;
  /** The runtime got as far as creating its container. */
  created?: boolean;
  exitCode?: number;
  /** It is not shown to have started, and yet nothing hints at a fault. */
  unremarkable?: boolean;
  /** No start of it has failed yet, as while its pod waits for a volume or an init container. */
  untried?: boolean;
  /** Its pod has ended, and it will not be tried again. */
  finished?: boolean;
  /** What the pod says, where the API server tells. */
  pod?: { runAsUser?: number; runAsNonRoot?: boolean; waitingReason?: string };
  mountPaths?: string[];
  runtimeHandler?: string;
}

/** An image, what it is wanted for, and what its files say to that. */
export interface Use extends Purpose {
  image: Image;
  /** For the names in USER, unless the pod replaces it. */
  user?: Reading<AccountLookup>;
  group?: Reading<AccountLookup>;
  /** Missing when the program is not known. */
  launch?: Reading<Step[]>;
  /** What runs a program for another CPU. */
  emulator?: string;
}

export interface ImageFiles {
  account(file: AccountFile, name: string): Promise<FromFiles<AccountLookup>>;
  launch(invocation: Invocation): Promise<FromFiles<Step[]>>;
}

export const isNumeric = (name: string): boolean => /^[+-]?\d+$/.test(name);

export function splitUser({ config }: Image): { user: string; group: string } {
  const [user = '', group = ''] = config.user.split(':');
  return { user, group };
}

export const valueOf = <T>(reading: Reading<T> | undefined): T | undefined =>
  reading && 'value' in reading ? reading.value : undefined;

export async function examine(
  purpose: Purpose,
  image: Image,
  invocation: Invocation | undefined,
  files: ImageFiles,
): Promise<Use> {
  const attempt = <T>(read: Promise<FromFiles<T>>): Promise<Reading<T>> =>
    read.catch((error: unknown) => ({ error: messageOf(error), unsupported: error instanceof Absent }));
  const lookUp = (file: AccountFile, name: string): Promise<Reading<AccountLookup>> | undefined =>
    name === '' || isNumeric(name) || purpose.pod?.runAsUser !== undefined
      ? undefined
      : attempt(files.account(file, name));
  const names = splitUser(image);
  const [user, group, launch] = await Promise.all([
    lookUp('/etc/passwd', names.user),
    lookUp('/etc/group', names.group),
    invocation && attempt(files.launch(invocation)),
  ]);
  return { ...purpose, image, user, group, launch };
}

export interface Obstacle {
  /** `foreign`: for another CPU or system. `damaged`: not whole. `unrunnable`: whole, and the kernel cannot run it. */
  kind: 'foreign' | 'damaged' | 'unrunnable';
  step: Step;
  steps: Step[];
}

function obstacleKind({ format, role }: Step, cpu: string): Obstacle['kind'] | undefined {
  switch (format.kind) {
    case 'elf':
      if (isKnownCpu(cpu) && !runs(cpu, cpuOf(format))) return 'foreign';
      return format.truncated ? 'damaged' : undefined;
    case 'foreign':
      return 'foreign';
    case 'empty':
    case 'zeroed':
    case 'garbage':
      return 'damaged';
    case 'text':
      // env hands a file with no #! line to the shell.
      if (role === 'program') return undefined;
      return role === 'loader' ? 'damaged' : 'unrunnable';
    case 'missing':
    case 'not-executable':
      return 'unrunnable';
    case 'script':
    case 'unknown':
      return undefined;
  }
}

/** The first file in the way of a start. Its kind picks the one check that reports it. */
export function obstacleOf({ launch, cpu, runtimeHandler }: Use): Obstacle | undefined {
  const steps = valueOf(launch) ?? [];
  // A RuntimeClass may lead to a runtime for other things than Linux programs, such as WebAssembly.
  if (runtimeHandler !== undefined && !['elf', 'script', 'empty', 'zeroed'].includes(steps[0]?.format.kind ?? ''))
    return undefined;
  for (const step of steps) {
    const kind = obstacleKind(step, cpu);
    if (kind) return { kind, step, steps };
  }
  return undefined;
}
