// What the history follows. Unlike the outlines that compare nodes, these keep the node's own addresses.
import type { Outline } from '../check.ts';
import type { Link } from '../host/net/links.ts';
import { exactFirewallLines, exactRoutingLines } from '../packet/outline.ts';
import { cniConfigs } from './cni/configs.ts';
import { lastingLinks } from './outlines.ts';
import { packetModel } from './packet-model.ts';

/** A bridge has no carrier while it has no pod. */
const stateOf = ({ up, carrier, kind }: Link): string =>
  !up ? 'down' : carrier || kind === 'bridge' ? 'up' : 'no carrier';

export const watched: Outline[] = [
  { name: 'firewall rules', lines: async (facts) => exactFirewallLines(await facts.get(packetModel)) },
  { name: 'routes', lines: async (facts) => exactRoutingLines(await facts.get(packetModel)) },
  {
    name: 'links',
    lines: async (facts) =>
      (await facts.get(lastingLinks)).flatMap((link) => {
        const { name, mtu, master, addresses } = link;
        return [
          `${name}: ${stateOf(link)}, MTU ${mtu}${master === undefined ? '' : `, a port of ${master}`}`,
          ...addresses.filter(({ scope }) => scope === 'global').map(({ cidr }) => `${name}: address ${cidr}`),
        ];
      }),
  },
  {
    name: 'CNI configs',
    lines: async (facts) =>
      (await facts.get(cniConfigs)).files.flatMap(
        ({ path, config, fault = 'unreadable' }) =>
          config?.plugins.map((plugin) => `${path}: ${JSON.stringify(plugin)}`) ?? `${path}: ${fault}`,
      ),
  },
];
