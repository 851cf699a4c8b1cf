import type { Outline } from '../check.ts';
import { defineFact } from '../facts.ts';
import { modelOf } from '../packet/load.ts';
import { firewallLines } from '../packet/outline.ts';
import { links } from './basics.ts';

/** The node's rules, links, routes and sysctls. It reads nothing until a part is asked for. */
export const packetModel = defineFact((host, facts) => Promise.resolve(modelOf(host, () => facts.get(links))));

export const firewallOutline: Outline = {
  name: 'firewall rules',
  lines: async (facts) => firewallLines(await facts.get(packetModel)),
};
