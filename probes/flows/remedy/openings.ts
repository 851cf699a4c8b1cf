import { contains } from '../../address.ts';
import type { Selector } from '../../packet/rule.ts';
import type { Failure, Flow, FlowKind } from '../flow.ts';
import type { Surroundings } from '../surroundings.ts';

const MAX_LISTED_PEERS = 4;
const betweenNodes: FlowKind[] = ['tunnel', 'bgp', 'typha', 'api-server'];

/** Packets to let through. */
export type Accept = Pick<Selector, 'src' | 'dst' | 'protocol' | 'sport' | 'dport'> & { established?: boolean };

/** The other nodes: one by one where they are few, else by the network that they share with this one. */
function peerRanges({ lan, tunnels, ...around }: Surroundings, { tunnel }: Flow, address: string): string[] {
  const { peers } = tunnels.find(({ link }) => link.name === tunnel) ?? around;
  const all = [...new Set([...peers, address])];
  if (all.length <= MAX_LISTED_PEERS) return all;
  return [...new Set(all.map((peer) => (contains(lan, peer) ? lan : peer)))];
}

/** What must be let through where a packet was stopped, for its flow and all those like it. */
export function acceptsFor(around: Surroundings, { flow, leg, request, lost }: Failure): Accept[] {
  const { src, dst, protocol, sport, dport } = lost.packet;
  const hook = lost.base?.hook;
  const podRange = (address: string): string | undefined =>
    around.local.has(address) ? undefined : around.podRangeOf(address);
  const widen = (address: string): string[] =>
    betweenNodes.includes(flow.kind) && !around.local.has(address)
      ? peerRanges(around, flow, address)
      : [podRange(address) ?? address];

  // Kubernetes promises that any pod reaches any other. Only NetworkPolicy may limit that.
  if (podRange(src) !== undefined && podRange(dst) !== undefined) return [{ src: podRange(src), dst: podRange(dst) }];

  const port = flow.kind === 'probe' ? undefined : leg === 'request' ? dport : sport;
  const match =
    leg === 'request' ? { protocol, dport: port } : { protocol, sport: port, established: request.connection && true };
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
