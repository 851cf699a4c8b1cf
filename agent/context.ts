import { realpath, stat } from 'node:fs/promises';
import { BadInput, reasonOf } from '../probes/errors.ts';
import { ApiClient } from '../probes/host/api/client.ts';
import type { Machine } from '../probes/host/host.ts';
import { liveMachine } from '../probes/host/live.ts';
import { replayMachine } from '../probes/host/recording.ts';
import type { Settings } from '../probes/settings.ts';
import type { Options } from './options.ts';
import { readSnapshot } from './snapshot-file.ts';

/** The node that a command works on. */
export interface Context {
  machine: Machine;
  settings: Settings;
  /** Missing when the node is a snapshot. */
  api?: ApiClient;
}

export async function openSnapshot(file: string, flows?: Settings['flows']): Promise<Context> {
  const { recording, settings } = await readSnapshot(file);
  // The recorded calls hold the name and address that the node had, so only the flows can be changed.
  return { machine: replayMachine(recording), settings: { ...settings, flows: flows ?? settings.flows } };
}

/** This machine, or the snapshot that --from names. `whole` is for taking a snapshot. */
export async function openContext(options: Options, whole = false): Promise<Context> {
  const { from, hostRoot, apiServer, nodeName, nodeIp, withoutRuntime, listen, flows, lookups } = options;
  if (from !== undefined) return openSnapshot(from, flows);

  // The root itself may be a symlink, which must resolve outside it.
  const root = await realpath(hostRoot).catch((cause: unknown) => {
    throw new BadInput(`--host-root ${hostRoot}: ${reasonOf(cause)}`, { cause });
  });
  if (!(await stat(root)).isDirectory()) throw new BadInput(`--host-root ${hostRoot}: not a directory`);
  const api = new ApiClient(apiServer);
  return {
    machine: liveMachine({ hostRoot: root, whole }, api),
    settings: { nodeName, nodeIp, withoutRuntime, agentPort: listen[0]?.port, flows, lookups },
    api,
  };
}
