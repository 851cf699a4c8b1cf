import type { Area } from '../check.ts';
import { routeOutline } from '../node/packet-model.ts';
import { blockedFlow } from './blocked-flow.ts';
import { flannelPeers } from './flannel-peers.ts';
import { podOverlap } from './pod-overlap.ts';

export const route: Area = { checks: [podOverlap, flannelPeers, blockedFlow], outlines: [routeOutline] };
