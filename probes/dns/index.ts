import type { Area } from '../check.ts';

export const dns: Area = { checks: [] };
