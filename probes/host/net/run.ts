import type * as z from 'zod';
import { type OutputLimit, runTool, ToolError, type ToolOutput } from '../io/tool.ts';
import type { Cycle } from '../source.ts';

/** Where and for how long a network tool runs. */
export type Scope = Pick<Cycle, 'signal' | 'netns' | 'userns'>;

export function runIn(
  { signal, netns, userns }: Scope,
  program: string,
  args: string[],
  limit?: OutputLimit,
): Promise<ToolOutput> {
  if (netns === undefined) return runTool(signal, program, args, limit);
  const user = userns === undefined ? [] : [`--user=${userns}`, '--preserve-credentials'];
  return runTool(signal, 'nsenter', [...user, `--net=${netns}`, '--', program, ...args], limit);
}

export async function runJson<T>(
  scope: Scope,
  program: string,
  args: string[],
  schema: z.ZodType<T>,
  limit?: OutputLimit,
): Promise<T> {
  const { stdout } = await runIn(scope, program, args, limit);
  try {
    return schema.parse(JSON.parse(stdout.toString()));
  } catch (cause) {
    throw new Error(`${[program, ...args].join(' ')} printed something other than the expected JSON`, { cause });
  }
}

/** Reads a file below /proc. The kernel shows each reader the network files of its own namespace. */
export async function readProc(cycle: Cycle, path: string): Promise<string | undefined> {
  const file = `/proc/${path}`;
  if (cycle.netns === undefined) return cycle.ownDisk.text(file);
  const seen = path.startsWith('net/') ? await cycle.glimpse?.(path).catch(() => undefined) : undefined;
  if (seen !== undefined) return seen;
  try {
    return (await runIn(cycle, 'cat', [file])).stdout.toString();
  } catch (error) {
    if (error instanceof ToolError && /^cat: .*No such file/.test(error.stderr)) return undefined;
    throw error;
  }
}
