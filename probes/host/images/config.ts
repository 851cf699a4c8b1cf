import * as z from 'zod';

/** What decides which file a container runs. It holds no argument, and of the environment only PATH. */
export interface Invocation {
  program: string | undefined;
  path: string | undefined;
  workingDir: string | undefined;
  mountPaths: string[];
}

/** Stands for the rest of a command that was written as one string, where it may hold a secret. */
export const WITHHELD = ' …';

type Words = string[] | null | undefined;

export function programOf(command: Words): string | undefined {
  return command?.[0]?.replace(/[\s=].*/s, WITHHELD) || undefined;
}

export function invocationOf(command: Words, environment: Words, workingDir: string | null | undefined): Invocation {
  return {
    program: programOf(command),
    path: environment?.findLast((entry) => entry.startsWith('PATH='))?.slice('PATH='.length),
    workingDir: workingDir || undefined,
    mountPaths: [],
  };
}

export interface ImageConfig {
  /** The whole of USER. */
  user: string;
  /** Missing when the runtime does not tell. */
  platform: { os: string; architecture: string } | undefined;
  invocation: Invocation;
  /** Without one, a pod's `args` name the program. */
  hasEntrypoint: boolean;
  /** The digests of the unpacked layers, lowest first. */
  diffIds: string[];
}

const words = z.array(z.string()).nullish();

/** An OCI image configuration. */
export const imageConfig = z
  .object({
    os: z.string().nullish(),
    architecture: z.string().nullish(),
    config: z
      .object({
        User: z.string().nullish(),
        Entrypoint: words,
        Cmd: words,
        Env: words,
        WorkingDir: z.string().nullish(),
      })
      .nullish(),
    rootfs: z.object({ diff_ids: words }).nullish(),
  })
  .transform(({ os, architecture, config, rootfs }): ImageConfig => {
    // ENTRYPOINT [""] clears the one that the base image set.
    const hasEntrypoint = Boolean(config?.Entrypoint?.[0]);
    return {
      user: config?.User ?? '',
      platform: architecture ? { os: os || 'linux', architecture } : undefined,
      invocation: invocationOf(hasEntrypoint ? config?.Entrypoint : config?.Cmd, config?.Env, config?.WorkingDir),
      hasEntrypoint,
      diffIds: rootfs?.diff_ids ?? [],
    };
  });
