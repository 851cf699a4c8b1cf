import type { Area } from '../check.ts';
import { runtime, runtimeStatus } from '../node/runtime.ts';
import { architecture } from './architecture.ts';
import { damagedLayer } from './damaged-layer.ts';
import { entrypoint } from './entrypoint.ts';
import { nonRoot } from './non-root.ts';
import { user } from './user.ts';

export const image: Area = {
  checks: [user, nonRoot, architecture, damagedLayer, entrypoint],
  outlines: [
    {
      name: 'container runtime',
      async lines(facts) {
        const { name, version, socket } = await facts.get(runtime);
        const { sandboxImage } = await facts.get(runtimeStatus);
        return [
          `${name} ${version} at ${socket}`,
          ...(sandboxImage === undefined ? [] : [`sandbox image ${sandboxImage}`]),
        ];
      },
    },
  ],
};
