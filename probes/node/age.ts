import type { Facts } from '../facts.ts';
import { clock } from './basics.ts';

/** For how many seconds each passing state is no fault. */
export const graces = {
  /** After a boot, or after an agent wrote its config. */
  start: 120,
  /** A new pod's links and rules may still be under way. */
  newPod: 30,
  /** The kubelet gives up on creating a sandbox after four minutes. */
  newSandbox: 300,
  /** A pod with no container is most likely still pulling its image. */
  imagePull: 60,
  /** The other nodes need time to learn of one that has just become Ready. */
  joiningPeer: 120,
  /** Someone must approve a new node's certificate. */
  certificateApproval: 300,
  /** kube-proxy follows a change of endpoints with a delay. */
  endpointChange: 30,
  /** A large cluster's sync takes kube-proxy a while. */
  proxySync: 120,
};

/** Returns whether `time` is less than `seconds` from `now`. A time far in the future is not, so a clock that jumps back hides nothing. */
export function isWithin(seconds: number, now: number, time: number): boolean {
  return Math.abs(now - time) < seconds * 1000;
}

/** Returns whether the node booted, or a file was written, only a short while ago. */
export async function isRecent(facts: Facts, modifiedAt = 0): Promise<boolean> {
  const { now, bootedAt } = await facts.get(clock);
  return [bootedAt, modifiedAt].some((time) => isWithin(graces.start, now, time));
}
