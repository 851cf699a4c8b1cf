import { addressAt, addressOf, contains, familyOf } from '../../address.ts';
import { Absent } from '../../errors.ts';
import { defineFact, type Facts } from '../../facts.ts';
import type { ApiNode } from '../../host/api/objects.ts';
import { followers } from '../../host/api/peers.ts';
import type { Host } from '../../host/host.ts';
import { obtain } from '../../memoized.ts';
import { links } from '../../node/basics.ts';
import { nodeName, peers } from '../../node/cluster.ts';
import { kubeletPresence } from '../../node/installation.ts';
import { kubeletSettings } from '../../node/kubelet/settings.ts';
import { packetModel } from '../../node/packet-model.ts';
import { podNetwork, type RemoteSubnet, type Tunnel } from '../../node/pods/network.ts';
import { otherNodes } from '../../node/pods/remotes.ts';
import { tunnelLinks } from '../../node/pods/tunnels.ts';
import { type RouteAnswer, routeTo } from '../../packet/route/query.ts';
import { clusterResolvers, dnsEndpoints } from './dns.ts';
import { CLOSED_PORT, fromNode, originsFor } from './origins.ts';
import { arrives, knocking, type Probe, probe, REPEATS } from './probe.ts';

/** More than the ICMP errors that a firewall could answer with, and enough to see a loss of 30% nineteen times in twenty. */
const KNOCKS = 8;
const KNOCKS_AGAIN = 3;

export interface Peer {
  /** Its address where the API server does not tell its name. */
  name: string;
  address: string;
  node?: ApiNode | undefined;
  remote?: RemoteSubnet | undefined;
}

/** An address in a peer's part of the pod network. `bridge` exists only once the peer has had a pod. */
export interface Landmark {
  kind: 'probe pod' | 'DNS pod' | 'end of the tunnel' | 'bridge';
  address: string;
  port: number;
  /** For the last two kinds: this node's own counterpart. */
  own?: string | undefined;
}

export type LandmarkProbe = Probe & Pick<Landmark, 'kind' | 'own'>;

export interface PeerProbes {
  peer: Peer;
  /** To a closed port of its node address. */
  host: Probe;
  /** It answers on its node address: on that port, or on the kubelet's. */
  answers: boolean;
  /** Through the pod network: the best landmark first, and for each the probe pod's first. */
  pods: LandmarkProbe[];
  /** How this node sends to its pods. */
  route?: RouteAnswer | undefined;
  tunnel?: Tunnel | undefined;
}

export const isPod = ({ kind }: Pick<Landmark, 'kind'>): boolean => kind === 'probe pod' || kind === 'DNS pod';

export async function peerOfNode(facts: Facts, node: ApiNode): Promise<Peer> {
  const { remotes } = await facts.get(podNetwork);
  const remote = remotes.find((it) => it.nodeName === node.name || node.internalIps.includes(it.node ?? ''));
  return { name: node.name, address: node.internalIps[0] ?? '', node, remote };
}

export const peerOfRemote = (remote: RemoteSubnet): Peer[] =>
  remote.node === undefined ? [] : [{ name: remote.nodeName ?? remote.node, address: remote.node, remote }];

/** Three of the ring, by the API server or else by the routes, and one whose route is missing where others have one. */
export const chosenPeers = defineFact(async (_, facts): Promise<Peer[]> => {
  await facts.get(kubeletPresence);
  const [{ remotes, subnets }, named] = await Promise.all([facts.get(podNetwork), facts.ifKnown(peers)]);
  if (!named) {
    const routed = new Map(remotes.flatMap(peerOfRemote).map((peer) => [peer.address, peer]));
    const bySubnet = new Map([...routed.values()].map((peer) => [peer.remote?.subnet ?? '', peer]));
    const own = subnets[0] ?? (await facts.get(nodeName));
    return followers(own, [...bySubnet.keys()]).flatMap((subnet) => bySubnet.get(subnet) ?? []);
  }
  const unrouted = new Set(remotes.filter(({ observed }) => !observed).map((it) => it.nodeName));
  const others = remotes.some(({ observed }) => observed) ? await otherNodes(facts) : [];
  const suspect = others.find(
    ({ name, ready }) => ready && unrouted.has(name) && !named.some((it) => it.name === name),
  );
  const nodes = [...named, ...(suspect ? [suspect] : [])].filter(({ ready, internalIps }) => ready && internalIps[0]);
  return Promise.all(nodes.map((node) => peerOfNode(facts, node)));
});

/** Nodes of one cluster are laid out alike, so the peer has an address where this node has one. */
async function gatewayOf(facts: Facts, { remote, node }: Peer): Promise<Landmark[]> {
  const [{ subnets }, all, tunnels] = await Promise.all([
    facts.get(podNetwork),
    facts.get(links),
    facts.get(tunnelLinks),
  ]);
  if (!remote) return [];
  const subnet = subnets.find((it) => familyOf(it) === familyOf(remote.subnet));
  const { device, gateway } = await routeTo(await facts.get(packetModel), { dst: addressAt(remote.subnet, 1) });
  const tunnel = tunnels.find((it) => it.tunnel.link.name === device)?.tunnel.link;
  const own = tunnel?.addresses
    .map(({ cidr }) => addressOf(cidr))
    .find((it) => familyOf(it) === familyOf(remote.subnet));
  const holds = (address: string): boolean =>
    all.some((link) => link.addresses.some(({ cidr }) => addressOf(cidr) === address));
  const address = [
    gateway !== undefined && contains(remote.subnet, gateway) ? gateway : undefined,
    tunnel?.kind === 'ipip' ? node?.annotations['projectcalico.org/IPv4IPIPTunnelAddr'] : undefined,
    subnet !== undefined && holds(addressAt(subnet, 0)) && own === addressAt(subnet, 0)
      ? addressAt(remote.subnet, 0)
      : undefined,
  ].find((it) => it !== undefined && contains(remote.subnet, it));
  if (address !== undefined) return [{ kind: 'end of the tunnel', address, port: CLOSED_PORT, own }];
  if (subnet === undefined || !holds(addressAt(subnet, 1))) return [];
  return [{ kind: 'bridge', address: addressAt(remote.subnet, 1), port: CLOSED_PORT, own: addressAt(subnet, 1) }];
}

async function podsOf(host: Host, facts: Facts, { name, node, remote }: Peer, fresh: boolean): Promise<Landmark[]> {
  const [server] = (await facts.ifKnown(clusterResolvers))?.servers ?? [];
  const [addresses, endpoints] = await Promise.all([
    node ? host.apiProbePod(name, fresh).catch(() => []) : [],
    server === undefined ? [] : dnsEndpoints(facts, server, fresh ? host : undefined),
  ]);
  const dns = endpoints.filter((it) =>
    it.nodeName ? it.nodeName === name : remote && contains(remote.subnet, it.address),
  );
  return [
    ...addresses.slice(0, 1).map((address): Landmark => ({ kind: 'probe pod', address, port: CLOSED_PORT })),
    ...dns.slice(0, 1).map(({ address, port }): Landmark => ({ kind: 'DNS pod', address, port })),
  ];
}

/** `after` tells the calls of a second look from those of the first. */
export async function probeHost(
  host: Host,
  facts: Facts,
  { name, address, node }: Peer,
  after = 0,
): Promise<Pick<PeerProbes, 'host' | 'answers'>> {
  const target = { name, address, port: CLOSED_PORT, protocol: 'tcp' } as const;
  const [closed] = await probe(facts, fromNode, target, {
    first: KNOCKS_AGAIN,
    repeats: 0,
    after,
    send: knocking(host),
  });
  if (!closed) throw new Absent('no other node was probed');
  if (arrives(closed) || after > 0) return { host: closed, answers: arrives(closed) };
  const port = node?.kubeletPort || (await facts.get(kubeletSettings)).port.value;
  return { host: closed, answers: (await host.askKubelet(address, port)).connectSeconds !== undefined };
}

async function probeLandmarks(host: Host, facts: Facts, peer: Peer): Promise<LandmarkProbe[]> {
  const landmarks = [...(await podsOf(host, facts, peer, false)), ...(await gatewayOf(facts, peer))];
  const probes = landmarks.map(async ({ kind, own, address, port }, rank) => {
    const target = { name: `the ${kind} on ${peer.name}`, address, port, protocol: 'tcp', home: peer.name } as const;
    const calls = (await originsFor(facts, address)).map((from, index) => {
      // Loss is measured once, and never by a flood of connections to a DNS server.
      const measures = index === 0 && rank === landmarks.findIndex((it) => it.port === CLOSED_PORT);
      const counts = measures ? { first: KNOCKS, repeats: REPEATS } : { first: 1, repeats: KNOCKS_AGAIN };
      return probe(facts, from, target, { ...counts, send: knocking(host) });
    });
    return (await Promise.all(calls)).flat().map((it) => ({ ...it, kind, own }));
  });
  const all = (await Promise.all(probes)).flat();
  if (all.every((it) => !isPod(it) || arrives(it) || it.excuse)) return all;
  // A pod that has been replaced does not answer either.
  const current = await podsOf(host, facts, peer, true);
  return all.filter((it) => !isPod(it) || current.some(({ address }) => address === it.address));
}

const probed = defineFact((host, facts) => {
  const known = new Map<string, Promise<PeerProbes>>();
  async function read(peer: Peer): Promise<PeerProbes> {
    const [own, pods] = await Promise.all([probeHost(host, facts, peer), probeLandmarks(host, facts, peer)]);
    const route = pods[0] && (await routeTo(await facts.get(packetModel), { dst: pods[0].address }));
    const tunnel = (await facts.get(tunnelLinks)).find((it) => it.tunnel.link.name === route?.device)?.tunnel;
    return { peer, ...own, pods, route, tunnel };
  }
  return Promise.resolve((peer: Peer) => obtain(known, peer.address, () => read(peer)));
});

/** Probes a peer, once in a pass, by its node address and through the pod network. */
export const probePeer = async (facts: Facts, peer: Peer): Promise<PeerProbes> => (await facts.get(probed))(peer);

export const peerProbes = defineFact(async (_, facts): Promise<PeerProbes[]> => {
  const chosen = await facts.get(chosenPeers);
  if (chosen.length === 0) throw new Absent('no other node is known');
  return Promise.all(chosen.map((peer) => probePeer(facts, peer)));
});
