import type { Area } from '../check.ts';

export const conntrack: Area = { checks: [] };
