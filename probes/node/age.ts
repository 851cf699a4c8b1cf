import type { Facts } from '../facts.ts';
import { clock } from './basics.ts';

const GRACE_SECONDS = 120;

/** Less than two minutes have passed since the boot or since `modifiedAt`. A time in the future earns no grace. */
export async function isRecent(facts: Facts, modifiedAt = 0): Promise<boolean> {
  const { now, bootedAt } = await facts.get(clock);
  return [bootedAt, modifiedAt].some((time) => Math.abs(now - time) < GRACE_SECONDS * 1000);
}
