import { defineFact } from '../../facts.ts';

/** Reads a sysctl by its path, once a cycle. One that this kernel does not offer is `undefined`. */
export const liveSysctls = defineFact((host) => {
  const values = new Map<string, Promise<string | undefined>>();
  return Promise.resolve((path: string) => {
    const value = values.get(path) ?? host.sysctl(path);
    values.set(path, value);
    return value;
  });
});
