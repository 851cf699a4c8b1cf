import type { Area } from '../check.ts';

export const image: Area = { checks: [] };
