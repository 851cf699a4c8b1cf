import { contains, familyOf } from '../../address.ts';
import { type Acceptance, portsOf } from '../../packet/edit.ts';
import type { Failure, Flow, FlowKind } from '../flow.ts';
import type { Surroundings } from '../surroundings.ts';

const MAX_LISTED_PEERS = 4;
const NODE_PORTS = { dport: 30000, lastPort: 32767 };
const betweenNodes: FlowKind[] = ['tunnel', 'bgp', 'typha', 'api-server', 'relayed'];

/** Packets to let through. */
export type Accept = Omit<Acceptance, 'in' | 'out'>;

/** The other nodes: one by one where they are known and few, else by the network that they share with this one. */
function peerRanges({ lan, tunnels, ...around }: Surroundings, { tunnel, from, to }: Flow, address: string): string[] {
  const { peers } = tunnels.find(({ link }) => link.name === tunnel) ?? around;
  const all = [...new Set([...peers, address])];
  const isAssumed = [from, to].some((end) => end.address === address && !end.observed);
  if (!isAssumed && all.length <= MAX_LISTED_PEERS) return all;
  return [...new Set(all.map((peer) => (contains(lan, peer) ? lan : peer)))];
}

/** Only a few NodePorts and hostPorts are traced, and one outside address, so these rules hold for all the others. */
function outsideAccept({ flow, leg, cause, lost }: Failure, widen: (address: string) => string): Accept | undefined {
  const { src, dst, protocol, dport } = lost.packet;
  const hook = lost.base?.hook;
  if (flow.kind === 'egress') {
    if (hook === 'input' || hook === 'output') return undefined;
    return leg === 'request' ? { src: widen(src) } : { dst: widen(dst), established: true };
  }
  if (flow.kind !== 'node-port' && flow.kind !== 'host-port') return undefined;
  if (leg === 'reply') return { src: widen(src), established: true };
  // Conntrack does not count what IPVS does as a DNAT.
  if (lost.virtual) return { dst: widen(dst) };
  if (lost.rewrites.some(({ kind }) => kind === 'dnat')) return { dst: widen(dst), translated: true };
  const wholeRange =
    flow.kind === 'node-port' && cause.rule?.selector.dport === undefined && covers(NODE_PORTS, { dport });
  return { dst: hook === 'input' ? undefined : dst, protocol, ...(wholeRange ? NODE_PORTS : { dport }) };
}

/** Pods on one bridge find each other with ICMPv6, which br_netfilter shows to the same rules as their other packets. */
function discoveryAccepts(around: Surroundings, { cause, lost }: Failure): Accept[] {
  const isBridged = lost.base?.hook === 'forward' && lost.steps.some(({ stage }) => stage === 'bridge');
  const pods = around.podRangeOf(lost.packet.src);
  if (!isBridged || pods === undefined || familyOf(pods) !== 'ipv6' || cause.rule?.selector.protocol !== undefined)
    return [];
  return [pods, 'fe80::/10'].map((src) => ({ src, protocol: 'ipv6-icmp' }));
}

/** What must be let through where a packet was stopped, for its flow and all those like it. */
export function acceptsFor(around: Surroundings, failure: Failure): Accept[] {
  const accepts = [...statefulAccepts(around, failure), ...discoveryAccepts(around, failure)];
  if (failure.lost.base?.family !== 'bridge') return accepts;
  // A match on conntrack in a bridge table turns on the tracking of every frame, and some kernels refuse it.
  return accepts.map((accept) => ({ ...accept, established: undefined, translated: undefined }));
}

function statefulAccepts(around: Surroundings, failure: Failure): Accept[] {
  const { flow, leg, request, lost } = failure;
  const { src, dst, protocol, sport, dport } = lost.packet;
  const hook = lost.base?.hook;
  const podRange = (address: string): string | undefined =>
    around.local.has(address) ? undefined : around.podRangeOf(address);
  const widen = (address: string): string[] =>
    betweenNodes.includes(flow.kind) && !around.local.has(address) && (flow.kind !== 'relayed' || !podRange(address))
      ? peerRanges(around, flow, address)
      : [podRange(address) ?? address];

  const outside = outsideAccept(failure, (address) => podRange(address) ?? address);
  if (outside) return [outside];

  // IPVS takes pods' packets for every Service by way of INPUT, and only two of those Services are traced.
  if (
    flow.to.service === 'ipvs' &&
    flow.kind !== 'own' &&
    leg === 'request' &&
    hook === 'input' &&
    podRange(src) !== undefined
  )
    return [{ src: podRange(src), dst: around.serviceRangeOf?.(dst) ?? dst }];

  // Kubernetes promises that any pod reaches any other. Only NetworkPolicy may limit that.
  // One connection that someone has asked about gets no more than its own port.
  if (flow.kind !== 'own' && podRange(src) !== undefined && podRange(dst) !== undefined)
    return [{ src: podRange(src), dst: podRange(dst) }];

  const port = flow.kind === 'probe' ? undefined : leg === 'request' ? dport : sport;
  const ports = leg === 'request' ? { dport: port } : { sport: port };
  const traffic = flow.kind === 'relayed' ? {} : { protocol, ...ports };
  const match = leg === 'request' ? traffic : { ...traffic, established: request.connection && true };
  // In these hooks one end is the node anyway, under whichever of its addresses, unless IPVS passes the packet on.
  const sources = hook === 'output' && (!lost.virtual || around.local.has(src)) ? [undefined] : widen(src);
  const destinations = hook === 'input' ? [undefined] : widen(dst);
  return sources.flatMap((from) => destinations.map((to) => ({ src: from, dst: to, ...match })));
}

/** Whether `wide` lets through all that `narrow` does. */
export function covers(wide: Accept, narrow: Accept): boolean {
  const holds = (outer?: string, inner?: string): boolean =>
    outer === undefined || (inner !== undefined && contains(outer, inner));
  const ports = ({ dport, lastPort }: Accept): [number, number] => [dport ?? 0, lastPort ?? dport ?? Infinity];
  const [[wideFirst, wideLast], [first, last]] = [ports(wide), ports(narrow)];
  return (
    wideFirst <= first &&
    last <= wideLast &&
    holds(wide.src, narrow.src) &&
    holds(wide.dst, narrow.dst) &&
    (['protocol', 'sport', 'established', 'translated'] as const).every(
      (key) => wide[key] === undefined || wide[key] === narrow[key],
    )
  );
}

/** `6443/tcp from 10.244.0.0/16 to 10.0.0.1` */
export function describeAccept(accept: Accept): string {
  const { src, dst, protocol, sport, established, translated } = accept;
  const port = portsOf(accept, '-') ?? sport;
  const traffic = protocol === undefined ? 'traffic' : port === undefined ? protocol : `${port}/${protocol}`;
  const replies = protocol === undefined ? 'replies' : `replies of ${traffic}`;
  const what = established === true || sport !== undefined ? replies : traffic;
  const how = translated && 'by a NodePort, a hostPort or another DNAT';
  return [what, src && `from ${src}`, dst && `to ${dst}`, how].filter(Boolean).join(' ');
}
