import { defineFact } from '../../facts.ts';
import { memoized } from '../../memoized.ts';

/** Reads a sysctl by its path, once a cycle. One that this kernel does not offer is `undefined`. */
export const liveSysctls = defineFact((host) => Promise.resolve(memoized((path: string) => host.sysctl(path))));
