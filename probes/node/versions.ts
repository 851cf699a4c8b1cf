import type { Outline } from '../check.ts';
import { identity } from './basics.ts';
import { ownNode } from './cluster.ts';

export const versions: Outline = {
  name: 'versions',
  async lines(facts) {
    const { os, kernel, architecture } = await facts.get(identity);
    const kubelet = (await facts.ifKnown(ownNode))?.kubeletVersion;
    return Object.entries({ os, kernel, architecture, kubelet }).flatMap(([name, value]) =>
      value ? [`${name} ${value}`] : [],
    );
  },
};
