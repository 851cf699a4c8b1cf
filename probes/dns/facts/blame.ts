import { addressOf } from '../../address.ts';
import { defineFact, type Facts } from '../../facts.ts';
import type { EndpointProbe } from '../../flows/probed/dns.ts';
import { judgePeer, type PeerVerdict } from '../../flows/probed/peer-state.ts';
import { chosenPeers, type Peer, peerOfNode, peerOfRemote } from '../../flows/probed/peers.ts';
import { links } from '../../node/basics.ts';
import { nodeName } from '../../node/cluster.ts';
import { podNetwork } from '../../node/pods/network.ts';
import { rangeFinder } from '../../range-finder.ts';

/** A DNS pod that fails, and whether it or the way to it does. */
export interface Blame {
  endpoint: EndpointProbe;
  /**
   * `server`: its kernel answers promptly, or it sends errors itself. `port`: its kernel answers, and something stops
   * the lookups before the server gets them. Missing when nothing tells.
   */
  fault?: 'server' | 'port' | 'way' | undefined;
  local: boolean;
  /** For a way that fails: how its node answers. */
  peer?: PeerVerdict | undefined;
}

const peerHolding = defineFact(async (host, facts) => {
  const [{ remotes }, chosen] = await Promise.all([facts.get(podNetwork), facts.ifKnown(chosenPeers)]);
  const remoteOf = rangeFinder(remotes, ({ subnet }) => subnet);
  return async ({ address, nodeName: name }: EndpointProbe): Promise<Peer | undefined> => {
    const known = chosen?.find((peer) => peer.name === name);
    const node = known || name === undefined ? undefined : await host.apiNode(name).catch(() => undefined);
    const remote = remoteOf(address);
    return known ?? (node?.internalIps[0] ? peerOfNode(facts, node) : remote && peerOfRemote(remote)[0]);
  };
});

export async function isOnThisNode(facts: Facts, address: string): Promise<boolean> {
  const [all, network] = await Promise.all([facts.get(links), facts.ifKnown(podNetwork)]);
  const own = all.some(({ addresses }) => addresses.some(({ cidr }) => addressOf(cidr) === address));
  return own || (network?.pods.some((pod) => pod.observed && pod.address === address) ?? false);
}

export async function blameOf(facts: Facts, endpoint: EndpointProbe): Promise<Blame> {
  const { control, overTcp, tries, address } = endpoint;
  const local = endpoint.nodeName === (await facts.get(nodeName)) || (await isOnThisNode(facts, address));
  const speaks = tries.some(({ outcome }) => ['no such name', 'server failure', 'refused'].includes(outcome));
  // The kernel opens a connection even for a server that hangs, and refuses it for one that is gone.
  if (overTcp?.tries.every(({ outcome }) => outcome === 'answered' || outcome === 'timeout'))
    return { endpoint, local, fault: 'port' };
  if (speaks || control?.health === 'works') return { endpoint, local, fault: 'server' };
  if (!control) return { endpoint, local };
  // A closed port that is silent while some lookups pass is filtered, and is no measure of the way.
  const filtered =
    control.excuse !== undefined ||
    control.health === 'rejected' ||
    (control.health === 'dead' && endpoint.health !== 'dead');
  const peer = local ? undefined : await (await facts.get(peerHolding))(endpoint);
  const verdict = peer && (await judgePeer(facts, peer).catch(() => undefined));
  return { endpoint, local, fault: filtered ? undefined : 'way', peer: verdict };
}
