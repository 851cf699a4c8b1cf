import type { Area } from '../check.ts';

export const firewall: Area = { checks: [] };
