import { readdirSync } from 'node:fs';

/** The paths of all the snapshots that the tests replay. */
export const recordings = () =>
  ['test/snapshots/frozen', 'test/networks/recordings'].flatMap((folder) =>
    readdirSync(folder).map((file) => `${folder}/${file}`),
  );
