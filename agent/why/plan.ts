// A connection between addresses, as the two typed ends are resolved to it.
import { familyOf } from '../../probes/address.ts';
import { BadInput } from '../../probes/errors.ts';
import { didYouMean } from '../nearest.ts';
import type { Cause } from './cause.ts';
import type { ClusterView } from './cluster-view.ts';
import type { Destination } from './ends.ts';
import { type Endpoint, type Pod, type Port, portText, type Service, type ServicePort } from './objects.ts';

export type Protocol = 'tcp' | 'udp';

/** With neither a pod nor a node, it is outside the cluster. */
export interface Origin {
  label: string;
  addresses: string[];
  pod?: Pod;
  node?: string;
  /** It only seems to be outside, because the pods could not be listed. */
  maybePod?: boolean;
}

/** One address that the client may call. */
export interface Dial {
  address: string;
  port: number;
  /** The node that holds the address, or that a load balancer sends to. */
  node?: string;
}

export interface Plan {
  label: string;
  protocol: Protocol;
  dials: Dial[];
  /** Where the connection can end. */
  endpoints: Endpoint[];
  service?: { object: Service; port: ServicePort | undefined; way: 'ClusterIP' | 'outer' | 'headless' };
  /** What the objects alone say against it. */
  cause?: Cause;
  notes: string[];
  unseen: string[];
}

export interface Question {
  view: ClusterView;
  origin: Promise<Origin>;
  /** Missing when none was typed. */
  protocol: Protocol | undefined;
}

/** The first address of a family that the source has. */
export async function reachable({ origin }: Question, addresses: string[]): Promise<string[]> {
  const { label, addresses: own } = await origin;
  const usable = addresses.filter((it) => own.length === 0 || own.some((mine) => familyOf(mine) === familyOf(it)));
  if (usable.length === 0 && addresses.length > 0)
    throw new BadInput(`${label} has no address of the same family as ${addresses.join(', ')}, only ${own.join(', ')}`);
  return usable.slice(0, 1);
}

/** A port's name tells its protocol, and so does a Service that has only one. A number that is not there is a fault. */
export function choosePort<T extends Port>(
  owner: string,
  ports: T[],
  wanted: Destination['port'],
  typed: Protocol | undefined,
): { port: T | undefined; protocol: Protocol } {
  const fitting = ports.filter(({ name, port }) => wanted === undefined || wanted === name || wanted === port);
  if (typeof wanted === 'string' && fitting.length === 0) {
    const names = ports.flatMap(({ name }) => name ?? []);
    throw new BadInput(`${owner} has no port named ${wanted}${didYouMean(wanted, names) || ': give its number'}`);
  }
  const onlyUdp = typeof wanted !== 'number' && fitting.length > 0 && fitting.every((it) => it.protocol === 'udp');
  const protocol = typed ?? (onlyUdp ? 'udp' : 'tcp');
  const [port, ...others] = fitting.filter((it) => it.protocol === protocol);
  if (wanted === undefined && others.length > 0)
    throw new BadInput(`${owner} has several ports, so name one after a colon: ${ports.map(portText).join(', ')}`);
  return { port, protocol };
}

export const emptyPlan = (label: string, protocol: Protocol): Plan => ({
  label,
  protocol,
  dials: [],
  endpoints: [],
  notes: [],
  unseen: [],
});
