import { addressOf, canonical, contains, isAddress, isSingle } from '../../address.ts';
import { recordedOr } from '../../errors.ts';
import { defineFact } from '../../facts.ts';
import type { Link } from '../../host/net/links.ts';
import type { NextHop } from '../../host/net/routing.ts';
import { namedAddresses } from '../../node/addresses.ts';
import { links } from '../../node/basics.ts';
import { packetModel } from '../../node/packet-model.ts';
import { podNetwork } from '../../node/pods/network.ts';
import { otherNodes } from '../../node/pods/remotes.ts';
import { clusterDnsAddresses } from '../../node/services/core.ts';
import { isServiceLink } from '../../packet/ipvs.ts';
import { defaultHops } from '../../packet/route/query.ts';
import { rangeFinder } from '../../range-finder.ts';

interface Owner {
  /** `the pod default/web` */
  name: string;
  /** What says that the address is its own. */
  source: string;
  kind: 'pod' | 'node' | 'gateway';
  /** Only its subnet is known, and perhaps no pod has that very address. */
  assumed?: boolean;
}

/** An address on one of the node's links that belongs to something else. */
export interface TakenAddress {
  link: string;
  cidr: string;
  owner: Owner;
}

/** A route by way of the link's only address in that network is an old way of saying that there is no gateway. */
function gatewayOwner(all: Link[], hops: NextHop[], link: Link, cidr: string): Owner | undefined {
  const address = addressOf(cidr);
  const hop = hops.find(({ gateway }) => gateway === address);
  const way = hop && all.find(({ name }) => name === hop.device);
  const hasOwn = way?.addresses.some((it) => (way !== link || it.cidr !== cidr) && contains(it.cidr, address));
  return hasOwn ? { name: 'the default gateway', source: 'default route', kind: 'gateway' } : undefined;
}

export const takenAddresses = defineFact(async (host, facts): Promise<TakenAddress[]> => {
  const [all, network, nodes, named = [], dns = []] = await Promise.all([
    facts.get(links),
    facts.get(podNetwork),
    otherNodes(facts),
    facts.ifKnown(namedAddresses),
    facts.ifKnown(clusterDnsAddresses),
  ]);
  // A lease or a neighbour entry outlives its pod.
  const pods = new Map(network.pods.filter(({ name, port }) => name ?? port).map((pod) => [pod.address, pod]));
  const podLinks = new Set(network.pods.map(({ device }) => device));
  const peers = new Map(nodes.flatMap((node) => node.internalIps.filter(isAddress).map((ip) => [canonical(ip), node])));
  const isCalico = network.cni === 'calico';
  const remotes = network.remotes.filter(({ nodeName }) => isCalico || nodeName !== undefined);
  const remoteOf = rangeFinder(remotes, ({ subnet }) => subnet);
  const defaults = await defaultHops(await facts.get(packetModel));
  const dnsPods = dns.flatMap(({ endpoints }) => endpoints.map(({ address }) => address));

  async function ownerOf(link: Link, cidr: string): Promise<Owner | undefined> {
    const address = addressOf(cidr);
    const pod = pods.get(address);
    if (pod) return { name: pod.name ? `the pod ${pod.name}` : 'a pod', source: pod.port ?? pod.device, kind: 'pod' };
    // kubelet.node-ip tells of two nodes that both give an address as their own.
    if (named.some((it) => it.address === address)) return undefined;
    const listed = peers.get(address);
    // The page of nodes is old, and a virtual IP moves.
    const peer = listed?.ready ? await recordedOr(host.apiNode(listed.name), listed) : undefined;
    if (peer?.ready && peer.internalIps[0] === address)
      return { name: `the node ${peer.name}`, source: 'API server', kind: 'node' };
    // Other checks tell of a network that overlaps the pods', and of a stale address of the pod bridge or the tunnel.
    const isOfPod = link.master === undefined ? podLinks.has(link.name) : link.master === network.bridgeName;
    const isStray = (isOfPod || isSingle(cidr)) && link.name !== network.bridgeName && !link.tunnel;
    // Calico lends addresses of one node's block to another, also for its tunnels. Only a known pod's is then no loan.
    const isForeign = isCalico ? !link.tunnel && dnsPods.includes(address) : isStray || dnsPods.includes(address);
    const remote = isForeign ? remoteOf(address) : undefined;
    if (!remote) return gatewayOwner(all, defaults, link, cidr);
    const name = `a pod on ${remote.nodeName ?? remote.node ?? 'another node'}`;
    return { name, source: `pod subnet ${remote.subnet}`, kind: 'pod', assumed: !dnsPods.includes(address) };
  }

  // IPVS mode binds the address of every Service there, and a load balancer's may be another node's.
  const held = all
    .filter((link) => !isServiceLink(link))
    .flatMap((link) => link.addresses.filter(({ scope }) => scope === 'global').map(({ cidr }) => ({ link, cidr })));
  const taken = held.map(async ({ link, cidr }) => {
    const owner = await ownerOf(link, cidr);
    return owner ? [{ link: link.name, cidr, owner }] : [];
  });
  return (await Promise.all(taken)).flat();
});
