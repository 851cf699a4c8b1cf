import type { Area } from '../check.ts';
import { cutOff } from './cut-off.ts';
import { hairpin } from './hairpin.ts';
import { masquerade } from './masquerade.ts';
import { peerRoutes } from './peer-routes.ts';

export const pod: Area = { checks: [cutOff, hairpin, peerRoutes, masquerade] };
