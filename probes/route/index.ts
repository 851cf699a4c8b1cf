import type { Area } from '../check.ts';

export const route: Area = { checks: [] };
