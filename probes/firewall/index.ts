import type { Area } from '../check.ts';
import { firewallOutline } from '../node/packet-model.ts';
import { blockedFlow } from './blocked-flow.ts';
import { refusedChain } from './refused-chain.ts';

export const firewall: Area = { checks: [blockedFlow, refusedChain], outlines: [firewallOutline] };
