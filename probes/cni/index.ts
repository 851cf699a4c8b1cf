import type { Area } from '../check.ts';

export const cni: Area = { checks: [] };
