import type { Remedy } from '../finding.ts';
import type { Configs } from '../node/cni/configs.ts';
import { sh } from '../shell.ts';

/** The runtime reads only .conf, .conflist and .json, and a rename makes it load the folder again. */
export function moveAway(paths: string[], { taken }: Configs): Pick<Remedy, 'commands' | 'undo'> {
  // A file that was moved away before must not be overwritten.
  const free = (path: string): string => (taken.includes(path) ? free(`${path}.new`) : path);
  return {
    commands: paths.map((path) => sh`mv ${path} ${free(`${path}.disabled`)}`),
    undo: paths.map((path) => sh`mv ${free(`${path}.disabled`)} ${path}`),
  };
}

export const PODS_STUCK = 'new pods stay in ContainerCreating';
export const NODE_NOT_READY = 'the node is NotReady, and no new pod with a network of its own can start';
