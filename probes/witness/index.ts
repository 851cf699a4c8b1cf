import type { Area } from '../check.ts';
import { lossCounters } from '../node/losses.ts';
import { agentCrash } from './agent-crash.ts';
import { losses } from './losses.ts';
import { pinnedFlow } from './pinned-flow.ts';
import { podStart } from './pod-start.ts';
import { stuckConnections } from './stuck-connections.ts';

export const witness: Area = {
  checks: [agentCrash, podStart, stuckConnections, pinnedFlow, losses],
  counters: [lossCounters],
};
