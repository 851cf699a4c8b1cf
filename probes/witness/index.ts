import type { Area } from '../check.ts';
import { agentCrash } from './agent-crash.ts';
import { podStart } from './pod-start.ts';

export const witness: Area = { checks: [agentCrash, podStart] };
