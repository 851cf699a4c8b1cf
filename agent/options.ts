import { BadInput } from '../probes/errors.ts';
import type { OwnFlow } from '../probes/settings.ts';
import type { ConfigFile, Silence } from './config-file.ts';
import { type FlagName, flagOf, type Flags, flagValues, variableOf } from './flags.ts';

export interface Options extends Omit<Flags, 'from'> {
  /** The last `--from`, for a command that reads one node. */
  from: string | undefined;
  /** Every `--from`. */
  snapshots: string[];
  /** The flags that were typed or set in the environment. */
  given: FlagName[];
  silences: Silence[];
  flows: OwnFlow[] | undefined;
  lookups: string[] | undefined;
}

/** The values of a command's flags. A flag beats the environment, which beats the config file. */
export async function resolveOptions(
  names: FlagName[],
  typed: Record<string, unknown>,
  environment: NodeJS.ProcessEnv,
): Promise<Options> {
  const given = Object.fromEntries(
    names.flatMap((name) => {
      // An empty variable is an unset one, as templates leave them.
      const value = typed[name] ?? (environment[variableOf(name)] || undefined);
      return value === undefined ? [] : [[name, value]];
    }),
  );
  const { data: flags, error } = flagValues.safeParse(given);
  if (error) {
    const [issue] = error.issues;
    const name = flagValues.keyof().parse(issue?.path[0]);
    const source = typed[name] === undefined ? variableOf(name) : flagOf(name);
    throw new BadInput(`${source} ${issue?.message ?? ''}, not ${JSON.stringify(given[name])}`);
  }

  const file: Partial<ConfigFile> =
    flags.config === undefined ? {} : await (await import('./config-file.ts')).readConfigFile(flags.config);
  const overriding: Partial<Flags> = Object.fromEntries(Object.entries(flags).filter(([name]) => name in given));
  return {
    ...flags,
    ...file,
    ...overriding,
    from: flags.from?.at(-1),
    snapshots: flags.from ?? [],
    given: names.filter((name) => name in given),
    silences: file.silences ?? [],
    flows: file.flows ?? undefined,
    lookups: file.lookups ?? undefined,
  };
}
