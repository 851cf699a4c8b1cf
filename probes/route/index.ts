import type { Area, Outline } from '../check.ts';
import { packetModel } from '../node/packet-model.ts';
import { podNetwork } from '../node/pods/network.ts';
import { routingLines } from '../packet/outline.ts';
import { blockedFlow } from './blocked-flow.ts';
import { flannelLink } from './flannel-link.ts';
import { flannelPeers } from './flannel-peers.ts';
import { nodeLinks } from './node-links.ts';
import { podOverlap } from './pod-overlap.ts';
import { takenAddress } from './taken-address.ts';

const routeOutline: Outline = {
  name: 'routes',
  async lines(facts) {
    const peerSubnets = (await facts.ifKnown(podNetwork))?.remotes.map(({ subnet }) => subnet) ?? [];
    return routingLines(await facts.get(packetModel), peerSubnets);
  },
};

export const route: Area = {
  checks: [nodeLinks, podOverlap, takenAddress, flannelLink, flannelPeers, blockedFlow],
  outlines: [routeOutline],
};
