import { defineRememberedFact, type Facts } from '../facts.ts';
import { clock } from './basics.ts';
import { ownNode, ownPods } from './cluster.ts';
import { cniConfigs } from './cni/configs.ts';
import { networks } from './cni/networks.ts';

/** For how many seconds each passing state is no fault. */
export const graces = {
  /** After a boot, after a pod network was installed, or after an agent wrote its config. */
  start: 120,
  /** A new pod of a pod network's agent runs its init containers, and may then write its rules anew. */
  agentRestart: 60,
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

/** When the pod of the pod network's agent on this node was made. It is 0 where no such pod is known. */
const agentPodMadeAt = defineRememberedFact<number>(async (_, facts, previous) => {
  const all = await facts.ifKnown(ownPods);
  // A pass between two cycles lists no pods.
  if (!all) return previous ?? 0;
  const pods = all.filter(
    ({ name, hostNetwork, ofDaemonSet }) =>
      hostNetwork && ofDaemonSet && networks.some(({ agent }) => agent?.pods.test(name)),
  );
  return Math.max(0, ...pods.map(({ createdAt = 0 }) => createdAt));
});

/** Returns whether the pod network's agent has a pod here that may not have begun its work yet. */
export async function isAgentRestarting(facts: Facts): Promise<boolean> {
  return isWithin(graces.agentRestart, (await facts.get(clock)).now, await facts.get(agentPodMadeAt));
}

/** A new pod of the agent on a node that has long been Ready is only a restart or an upgrade. */
async function isInstalling(facts: Facts, now: number): Promise<boolean> {
  const node = await facts.ifKnown(ownNode);
  if (!node || (node.ready && !isWithin(graces.start, now, node.readyChangedAt ?? 0))) return false;
  if (isWithin(graces.start, now, await facts.get(agentPodMadeAt))) return true;
  // That pod may have come after the last cycle. A pass then sees only the config that it has written.
  if (node.ready || (await facts.ifKnown(ownPods))) return false;
  return isWithin(graces.start, now, (await facts.ifKnown(cniConfigs))?.selected[0]?.pods?.modifiedAt ?? 0);
}

/** Returns whether the node booted, its pod network was installed, or a file was written, only a short while ago. */
export async function isRecent(facts: Facts, modifiedAt = 0): Promise<boolean> {
  const { now, bootedAt } = await facts.get(clock);
  return [bootedAt, modifiedAt].some((time) => isWithin(graces.start, now, time)) || isInstalling(facts, now);
}
