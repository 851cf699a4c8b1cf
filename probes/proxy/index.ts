import type { Area } from '../check.ts';

export const proxy: Area = { checks: [] };
