import type { Area } from '../check.ts';

export const sysctl: Area = { checks: [] };
