import { defineFact } from '../../facts.ts';
import { judgePeer } from '../../flows/probed/peer-state.ts';
import { chosenPeers, type Peer, peerOfRemote } from '../../flows/probed/peers.ts';
import { arrives, type Probe } from '../../flows/probed/probe.ts';
import { kubeletSettings } from '../../node/kubelet/settings.ts';
import { podNetwork } from '../../node/pods/network.ts';
import type { Attempt } from './attempts.ts';
import { tracedAttempts } from './traced-attempts.ts';

/** nodenet's own calls to a kubelet give up before this. */
const LEAST_RESENDS = 3;

export interface SilentKubelet {
  peer: Peer;
  attempt: Attempt;
  /** It shows that the peer is up. */
  control: Probe;
}

/**
 * Another node's kubelet that a program here calls in vain. Unlike an app's port, it is known to be served while its
 * node is up. Many clusters close it between nodes, which does no harm until something calls it.
 */
export const silentKubelet = defineFact(async (host, facts): Promise<SilentKubelet | undefined> => {
  const port = (await facts.get(kubeletSettings)).port.value;
  const { attempt } =
    (await facts.get(tracedAttempts)).traced.find(
      ({ attempt: it, explanation }) =>
        it.port === port && (it.socket?.resends ?? 0) >= LEAST_RESENDS && explanation.causes.length === 0,
    ) ?? {};
  if (!attempt) return undefined;
  const [chosen = [], { remotes }] = await Promise.all([facts.ifKnown(chosenPeers), facts.get(podNetwork)]);
  const peer = [...chosen, ...remotes.flatMap(peerOfRemote)].find(({ address }) => address === attempt.address);
  if (!peer || (await host.askKubelet(peer.address, port)).failure !== 'timeout') return undefined;
  const control = (await judgePeer(facts, peer)).pods.find(arrives);
  return control && { peer, attempt, control };
});
