import type { Area } from '../check.ts';
import { firewallOutline } from '../node/packet-model.ts';
import { blockedFlow } from './blocked-flow.ts';

export const firewall: Area = { checks: [blockedFlow], outlines: [firewallOutline] };
