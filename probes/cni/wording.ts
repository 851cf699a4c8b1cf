import type { Remedy } from '../finding.ts';
import { sh } from '../shell.ts';

/** The runtime reads only .conf, .conflist and .json, and a rename makes it load the folder again. */
export function moveAway(paths: string[]): Pick<Remedy, 'commands' | 'undo'> {
  return {
    commands: paths.map((path) => sh`mv ${path} ${`${path}.disabled`}`),
    undo: paths.map((path) => sh`mv ${`${path}.disabled`} ${path}`),
  };
}

export const PODS_STUCK = 'new pods stay in ContainerCreating';
export const NODE_NOT_READY = 'the node is NotReady, and no new pod with a network of its own can start';
