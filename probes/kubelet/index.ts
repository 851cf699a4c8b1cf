import type { Area } from '../check.ts';

export const kubelet: Area = { checks: [] };
