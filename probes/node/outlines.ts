import type { Outline } from '../check.ts';
import { defineFact } from '../facts.ts';
import { sysctlName } from '../packet/trace/branch.ts';
import { passingLink } from '../workload-names.ts';
import { links } from './basics.ts';
import { liveSysctls } from './sysctl/live.ts';
import { versions } from './versions.ts';

export const lastingLinks = defineFact(async (_, facts) =>
  (await facts.get(links)).filter(({ name }) => name !== 'lo' && !passingLink.test(name)),
);

const mtus: Outline = {
  name: 'MTUs',
  async lines(facts) {
    const inUse = (await facts.get(lastingLinks)).filter(
      ({ master, addresses }) => master !== undefined || addresses.some(({ scope }) => scope === 'global'),
    );
    return inUse.map(({ name, mtu }) => `${name}: MTU ${mtu}`).sort();
  },
};

const timeoutPaths = [
  ...['established', 'close_wait', 'time_wait', 'syn_sent'].map((state) => `tcp_timeout_${state}`),
  'udp_timeout',
  'udp_timeout_stream',
].map((name) => `net/netfilter/nf_conntrack_${name}`);

const timeouts: Outline = {
  name: 'conntrack timeouts',
  async lines(facts) {
    const live = await facts.get(liveSysctls);
    return Promise.all(timeoutPaths.map(async (path) => `${sysctlName(path)} = ${(await live(path)) ?? '(missing)'}`));
  },
};

/** The outlines that belong to no area. */
export const nodeOutlines = [versions, mtus, timeouts];
