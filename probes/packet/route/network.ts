import { addressOf, type Family, familyOf, fromNumber, toNumber } from '../../address.ts';
import type { Link } from '../../host/net/links.ts';
import { type Flight, isOnLoopback } from '../state.ts';
import type { Lookup, Router } from './router.ts';
import { sourceAddress } from './query.ts';
import { Unknown, type View } from '../statement.ts';

export type Side = 'src' | 'dst';

/** What rules ask about the node's addresses and routes. */
export interface Network {
  /** `local`, `unicast`, `broadcast`, `multicast`… With a device, only that one's addresses are local. */
  addressType(view: View, side: Side, device?: string): string | Unknown;
  /** The route toward one of the packet's addresses, from the other. */
  routeToward(view: View, side: Side, options: { mark: boolean; in?: string }): Pick<Lookup, 'type' | 'hops'> | Unknown;
  /** The address that MASQUERADE or REDIRECT puts in. */
  natAddress(flight: Flight, kind: 'masquerade' | 'redirect'): bigint | undefined;
}

/** The type that an address has on every machine. */
export function fixedType(address: bigint, family: Family): string | undefined {
  if (family === 'ipv6') return address >> 120n === 0xffn ? 'multicast' : undefined;
  if (address === 0n || address === 0xffffffffn) return 'broadcast';
  return address >> 28n === 0xen ? 'multicast' : undefined;
}

const loopback = (family: Family): bigint => toNumber(family === 'ipv4' ? '127.0.0.1' : '::1');

export function liveNetwork(router: Router, links: Link[]): Network {
  return {
    addressType({ flight }, side, device) {
      const { family, [side]: address } = flight;
      const fixed = fixedType(address, family);
      if (fixed) return fixed;
      // IPv4 looks only at the local table, and IPv6 routes.
      const route = family === 'ipv4' ? router.inTable('local', address) : undefined;
      const { type, hops } =
        family === 'ipv4' ? (route ?? { type: 'unicast', hops: [] }) : router.lookup({ dst: address, mark: 0n });
      if (type === 'none') return 'unreachable';
      return device === undefined || hops.some((hop) => hop.device === device) ? type : 'unicast';
    },
    routeToward({ flight }, side, options) {
      if (options.mark && flight.mark === undefined) return new Unknown('the mark that picks the route is not known');
      const [dst, src] = side === 'src' ? [flight.src, flight.dst] : [flight.dst, flight.src];
      const protocol = flight.family === 'ipv6' ? flight.protocol : undefined;
      return router.lookup({ dst, src, protocol, in: options.in, mark: options.mark ? flight.mark : 0n });
    },
    natAddress(flight, kind) {
      const { family, dst } = flight;
      if (kind === 'redirect') {
        if (flight.in === undefined) return loopback(family);
        const own = links.find(({ name }) => name === flight.in)?.addresses;
        const first = own?.find(
          ({ cidr, scope }) => familyOf(cidr) === family && (family === 'ipv4' || scope !== 'link'),
        );
        return first && toNumber(addressOf(first.cidr));
      }
      const hop = router.lookup(flight).hops.find(({ device }) => device === flight.out);
      const gateway = family === 'ipv4' && hop?.gateway?.includes('.') ? hop.gateway : undefined;
      const address = sourceAddress(links, flight.out, gateway ?? fromNumber(dst, family));
      return address === undefined ? undefined : toNumber(address);
    },
  };
}

/** For rules from a file: what follows from the interfaces that the user named. */
export function assumedNetwork(givenOut: string | undefined): Network {
  function isLocal({ flight, hook }: View, side: Side): boolean | Unknown {
    const sentHere = flight.in === undefined || flight.in === 'lo';
    if (isOnLoopback(flight, side)) return true;
    if (side === 'src') return sentHere;
    if (sentHere) return flight.in === 'lo' || givenOut === 'lo' || flight.dst === flight.original.src;
    if (givenOut === undefined) return true;
    // A NodePort or a published port is forwarded although it is addressed to the node.
    return hook === 'prerouting' && new Unknown("the file does not tell whether the destination is the node's own");
  }
  return {
    addressType(view, side) {
      const local = isLocal(view, side);
      return fixedType(view.flight[side], view.flight.family) ?? (local === true ? 'local' : local || 'unicast');
    },
    routeToward: ({ flight }, side) =>
      side === 'src' && flight.in !== undefined
        ? { type: 'unicast', hops: [{ device: flight.in, flags: [] }] }
        : new Unknown('the file holds no routes'),
    natAddress(flight, kind) {
      if (kind === 'masquerade') return flight.src;
      return flight.in === undefined ? loopback(flight.family) : flight.dst;
    },
  };
}
