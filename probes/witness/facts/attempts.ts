import ipaddr from 'ipaddr.js';
import { addressOf, contains, familyOf, withPort } from '../../address.ts';
import { messageOf } from '../../errors.ts';
import { defineFact, type Facts } from '../../facts.ts';
import { CLOSED_PORT } from '../../flows/probed/origins.ts';
import type { StuckSocket } from '../../host/activity/syn-sent.ts';
import type { Tracked, TrackedList } from '../../host/activity/tracked.ts';
import { isMetadata } from '../../host/io/dial-guard.ts';
import { links } from '../../node/basics.ts';
import { nodePage } from '../../node/cluster.ts';
import { type PodSpace, podSpaces } from '../../node/pod-spaces.ts';
import { podNetwork, type RemoteSubnet } from '../../node/pods/network.ts';
import { apiServerAddresses } from '../../node/services/core.ts';
import { rangeFinder } from '../../range-finder.ts';

/** An entry's age is rounded up, so this is more than one second. */
const UNANSWERED_SECONDS = 2;
/** Other UDP may well be one-way. */
const DNS_PORT = 53;
/** The widest Service range that the API server has allowed. */
const SERVICE_PREFIX = { ipv4: 12, ipv6: 108 };

/** Where an address lies, as seen from this node. `inside` is a neighbour on its networks, or another part of the cluster. */
export type Place =
  | { kind: 'pod'; pod: PodSpace }
  | { kind: 'peer'; remote: RemoteSubnet }
  | { kind: 'node' | 'no-pod' | 'service-range' | 'inside' | 'outside' };

/** Connections from one address to one port that get no answer. */
export interface Attempt extends Pick<Tracked, 'protocol' | 'source' | 'sport' | 'address' | 'port'> {
  from: Place;
  /** Where they go after NAT, if that is known. */
  to: Place;
  /** The sign in the caller's namespace, and the one in the node's conntrack table. There is at least one. */
  socket?: StuckSocket;
  entry?: Tracked;
}

export const placeFinder = defineFact(async (_, facts): Promise<(address: string) => Place> => {
  const [network, pods, all, api = [], page] = await Promise.all([
    facts.get(podNetwork),
    facts.get(podSpaces),
    facts.get(links),
    facts.ifKnown(apiServerAddresses),
    facts.ifKnown(nodePage),
  ]);
  const podAt = new Map(pods.flatMap((pod) => pod.addresses.map((address) => [address, pod] as const)));
  // kube-proxy's IPVS mode gives the node every ClusterIP.
  const own = all
    .filter(({ name }) => name !== 'kube-ipvs0')
    .flatMap(({ addresses }) => addresses.map(({ cidr }) => cidr));
  const ownAddresses = new Set(own.map(addressOf));
  const remoteOf = rangeFinder(network.remotes, ({ subnet }) => subnet);
  const insideRange = rangeFinder([...new Set([...own, ...network.clusterRanges])], (cidr) => cidr);
  const members = new Set([
    ...network.remotes.map(({ node }) => node),
    ...(page?.nodes.flatMap(({ internalIps }) => internalIps) ?? []),
    ...api.flatMap(({ endpoints }) => endpoints.map(({ address }) => address)),
  ]);
  const serviceRanges = api.map(({ address }) => `${address}/${SERVICE_PREFIX[familyOf(address)]}`);
  return (address) => {
    const pod = podAt.get(address);
    if (pod) return { kind: 'pod', pod };
    if (ownAddresses.has(address)) return { kind: 'node' };
    if (network.subnets.some((subnet) => contains(subnet, address))) return { kind: 'no-pod' };
    const remote = remoteOf(address);
    if (remote) return { kind: 'peer', remote };
    if (members.has(address) || insideRange(address) !== undefined) return { kind: 'inside' };
    return { kind: serviceRanges.some((range) => contains(range, address)) ? 'service-range' : 'outside' };
  };
});

export const unansweredEntries = defineFact((host) => host.trackedConnections('unanswered', 0));
export const answeredEntries = defineFact((host) => host.trackedConnections('answered', 0));

/** A UDP stream that was answered once stays fresh for as long as one side sends, so it shows nothing of the present. */
export const workingEntries = defineFact(async (_, facts): Promise<TrackedList> => {
  const { entries, complete } = await facts.get(answeredEntries);
  return { entries: entries.filter(({ stream }) => !stream), complete };
});

/** Many nodes keep pods from the cloud's metadata service on purpose. */
function isOrdinary(address: string): boolean {
  const special = ['loopback', 'linkLocal', 'multicast', 'broadcast', 'unspecified'];
  return !special.includes(ipaddr.parse(address).range()) && !isMetadata(address);
}

export const attemptKey = ({ protocol, source, address, port }: Omit<Attempt, 'from' | 'to'>): string =>
  `${source} → ${withPort(address, port)}/${protocol}`;

export interface Attempts {
  all: Attempt[];
  /** What could not be seen. */
  limits: string[];
}

async function trackedOrWhyNot(facts: Facts): Promise<TrackedList & { limits: string[] }> {
  try {
    const list = await facts.get(unansweredEntries);
    return { ...list, limits: list.complete ? [] : ['only a sample of the conntrack table was read'] };
  } catch (error) {
    return { entries: [], complete: true, limits: [`conntrack entries were not read: ${messageOf(error)}`] };
  }
}

/** The connections that are failing here now, or did in the last half minute. A dropped packet leaves no conntrack entry, but its socket tries again. */
export const unansweredAttempts = defineFact(async (host, facts): Promise<Attempts> => {
  const pods = await facts.get(podSpaces);
  const [ofNode, ofPods, tracked] = await Promise.all([
    host.stuckSockets(),
    Promise.allSettled(pods.flatMap(({ pid }) => (pid === undefined ? [] : host.stuckSockets(pid)))),
    trackedOrWhyNot(facts),
  ]);
  const unread = pods.length - ofPods.filter(({ status }) => status === 'fulfilled').length;
  const limits = [
    ...tracked.limits,
    ...(unread > 0 ? [`the sockets of ${unread} of ${pods.length} pods were not seen`] : []),
  ];

  const seen = new Map<string, Omit<Attempt, 'from' | 'to'>>();
  for (const entry of tracked.entries) {
    const { protocol, source, sport, address, port, longestIdle } = entry;
    if (longestIdle < UNANSWERED_SECONDS || (protocol === 'udp' && port !== DNS_PORT)) continue;
    seen.set(attemptKey(entry), { protocol, source, sport, address, port, entry });
  }
  for (const socket of [...ofNode, ...ofPods.flatMap((it) => (it.status === 'fulfilled' ? it.value : []))]) {
    const { source, sport, address, port } = socket;
    const found = { protocol: 'tcp', source, sport, address, port, socket } as const;
    seen.set(attemptKey(found), { ...seen.get(attemptKey(found)), ...found });
  }
  // nodenet's own probes knock on that port, which a healthy firewall may well drop.
  const ordinary = [...seen.values()].filter(
    ({ source, address, port }) => isOrdinary(source) && isOrdinary(address) && port !== CLOSED_PORT,
  );
  if (ordinary.length === 0) return { all: [], limits };

  const placeOf = await facts.get(placeFinder);
  const all = ordinary.map((it) => ({ ...it, from: placeOf(it.source), to: placeOf(it.entry?.server ?? it.address) }));
  // Another node's pod is that node's to speak for, and a pod that is gone has no complaint.
  const isOurs = ({ from, to }: Attempt): boolean =>
    from.kind === 'pod' ||
    from.kind === 'node' ||
    (['inside', 'outside'].includes(from.kind) && ['pod', 'peer'].includes(to.kind));
  return { all: all.filter(isOurs), limits };
});
