import { bitsOf, contains, familyOf, networkOf, overlaps, spanOf, addressOf } from '../address.ts';
import type { PodNetwork } from '../cni/facts/pod-network.ts';
import type { Selector } from '../packet/rule.ts';
import type { Surroundings } from './facts/surroundings.ts';
import type { FlowKind } from './flow.ts';
import type { Stop } from './follow.ts';

const MAX_LISTED_PEERS = 4;
/** The widest range that is taken for a cluster's when nothing names it. */
const WIDEST_PREFIX = { ipv4: 12, ipv6: 40 };
const betweenNodes: FlowKind[] = ['tunnel', 'bgp', 'typha', 'api-server'];

/** Packets to let through. */
export type Accept = Pick<Selector, 'src' | 'dst' | 'protocol' | 'sport' | 'dport'> & { established?: boolean };

/** The smallest network that holds all of these. */
function covering([first, ...others]: string[]): string | undefined {
  if (first === undefined) return undefined;
  const family = familyOf(first);
  const start = spanOf(first).first;
  const differing = [first, ...others]
    .map(spanOf)
    .reduce((bits, it) => bits | (it.first ^ start) | (it.last ^ start), 0n);
  const prefix = bitsOf(family) - (differing === 0n ? 0 : differing.toString(2).length);
  return prefix >= WIDEST_PREFIX[family] ? networkOf(`${addressOf(first)}/${prefix}`) : undefined;
}

/** The range of the pods that `address` is one of. Pods come and go, so a rule for one of them would not last. */
export function podRangeOf(network: PodNetwork, around: Surroundings, address: string): string | undefined {
  const { subnets, remotes, pods } = network;
  const { lan, family, clusterRanges } = around;
  const parts = [...subnets, ...remotes.map(({ subnet }) => subnet), ...pods.map((pod) => pod.address)];
  const own = parts.filter((part) => familyOf(part) === family);
  if (![...clusterRanges, ...own].some((range) => contains(range, address))) return undefined;
  const whole = covering(own);
  const guessed = whole !== undefined && !overlaps(whole, lan) ? [whole] : [];
  return [...clusterRanges, ...guessed, ...subnets, lan, ...own].find((range) => contains(range, address));
}

/** The other nodes: one by one where they are few, else by the network that they share with this one. */
function peerRanges({ peers, lan }: Surroundings, address: string): string[] {
  const all = [...new Set([...peers, address])];
  if (all.length <= MAX_LISTED_PEERS) return all;
  return [...new Set(all.map((peer) => (contains(lan, peer) ? lan : peer)))];
}

/** What must be let through where a packet was stopped, for its flow and all those like it. */
export function acceptsFor(network: PodNetwork, around: Surroundings, { flow, leg, branch, tracked }: Stop): Accept[] {
  const { src, dst, protocol, sport, dport } = branch.packet;
  const hook = branch.base?.hook;
  const podRange = (address: string): string | undefined =>
    around.local.has(address) ? undefined : podRangeOf(network, around, address);
  const widen = (address: string): string[] =>
    betweenNodes.includes(flow.kind) && !around.local.has(address)
      ? peerRanges(around, address)
      : [podRange(address) ?? address];

  // Kubernetes promises that any pod reaches any other. What it may not is NetworkPolicy's to say.
  if (podRange(src) !== undefined && podRange(dst) !== undefined) return [{ src: podRange(src), dst: podRange(dst) }];

  const port = flow.kind === 'probe' ? undefined : leg === 'request' ? dport : sport;
  const match =
    leg === 'request' ? { protocol, dport: port } : { protocol, sport: port, established: tracked || undefined };
  // In these hooks one end is the node anyway, under whichever of its addresses.
  const sources = hook === 'output' ? [undefined] : widen(src);
  const destinations = hook === 'input' ? [undefined] : widen(dst);
  return sources.flatMap((from) => destinations.map((to) => ({ src: from, dst: to, ...match })));
}

/** Whether `wide` lets through all that `narrow` does. */
export function covers(wide: Accept, narrow: Accept): boolean {
  const holds = (outer?: string, inner?: string): boolean =>
    outer === undefined || (inner !== undefined && contains(outer, inner));
  return (
    holds(wide.src, narrow.src) &&
    holds(wide.dst, narrow.dst) &&
    (['protocol', 'sport', 'dport', 'established'] as const).every(
      (key) => wide[key] === undefined || wide[key] === narrow[key],
    )
  );
}

/** `6443/tcp from 10.244.0.0/16 to 10.0.0.1` */
export function describeAccept({ src, dst, protocol, sport, dport, established }: Accept): string {
  const port = dport ?? sport;
  const traffic = protocol === undefined ? 'traffic' : port === undefined ? protocol : `${port}/${protocol}`;
  const what = established === true || sport !== undefined ? `replies of ${traffic}` : traffic;
  return [what, src && `from ${src}`, dst && `to ${dst}`].filter(Boolean).join(' ');
}
