import { addressOf, type Family, familyOf, fromNumber, toNumber } from '../../address.ts';
import type { Link } from '../../host/net/links.ts';
import { isOnLoopback } from '../state.ts';
import { type Network, type Side, Unknown, type View } from '../statement.ts';
import { sourceAddress } from './query.ts';
import type { Router } from './router.ts';

/** The type that an address has on every machine. */
export function fixedType(address: bigint, family: Family): string | undefined {
  if (family === 'ipv6') return address >> 120n === 0xffn ? 'multicast' : undefined;
  if (address === 0n || address === 0xffffffffn) return 'broadcast';
  return address >> 28n === 0xen ? 'multicast' : undefined;
}

const loopback = (family: Family): bigint => toNumber(family === 'ipv4' ? '127.0.0.1' : '::1');

export function liveNetwork(router: Router, links: Link[]): Network {
  return {
    addressType({ packet }, side, device) {
      const { family, [side]: address } = packet;
      const fixed = fixedType(address, family);
      if (fixed) return fixed;
      // IPv4 looks only at the local table, and IPv6 routes.
      const route = family === 'ipv4' ? router.inTable('local', address) : undefined;
      const { type, hops } =
        family === 'ipv4' ? (route ?? { type: 'unicast', hops: [] }) : router.lookup({ dst: address, mark: 0n });
      if (type === 'none') return 'unreachable';
      return device === undefined || hops.some((hop) => hop.device === device) ? type : 'unicast';
    },
    routeToward({ packet }, side, options) {
      if (options.mark && packet.mark === undefined) return new Unknown('the mark that picks the route is not known');
      const [dst, src] = side === 'src' ? [packet.src, packet.dst] : [packet.dst, packet.src];
      const protocol = packet.family === 'ipv6' ? packet.protocol : undefined;
      return router.lookup({ dst, src, protocol, in: options.in, mark: options.mark ? packet.mark : 0n });
    },
    natAddress(packet, kind) {
      const { family, dst } = packet;
      if (kind === 'redirect') {
        if (packet.in === undefined) return loopback(family);
        const own = links.find(({ name }) => name === packet.in)?.addresses;
        const first = own?.find(
          ({ cidr, scope }) => familyOf(cidr) === family && (family === 'ipv4' || scope !== 'link'),
        );
        return first && toNumber(addressOf(first.cidr));
      }
      const hop = router.lookup(packet).hops.find(({ device }) => device === packet.out);
      const gateway = family === 'ipv4' && hop?.gateway?.includes('.') ? hop.gateway : undefined;
      const address = sourceAddress(links, packet.out, gateway ?? fromNumber(dst, family));
      return address === undefined ? undefined : toNumber(address);
    },
  };
}

/** For rules from a file: what follows from the interfaces that the user named. */
export function assumedNetwork(givenOut: string | undefined): Network {
  function isLocal({ packet, hook }: View, side: Side): boolean | Unknown {
    const sentHere = packet.in === undefined || packet.in === 'lo';
    if (isOnLoopback(packet, side)) return true;
    if (side === 'src') return sentHere;
    if (sentHere) return packet.in === 'lo' || givenOut === 'lo' || packet.dst === packet.original.src;
    if (givenOut === undefined) return true;
    // A NodePort or a published port is forwarded although it is addressed to the node.
    return hook === 'prerouting' && new Unknown("the file does not tell whether the destination is the node's own");
  }
  return {
    addressType(view, side) {
      const local = isLocal(view, side);
      return fixedType(view.packet[side], view.packet.family) ?? (local === true ? 'local' : local || 'unicast');
    },
    routeToward: ({ packet }, side) =>
      side === 'src' && packet.in !== undefined
        ? { type: 'unicast', hops: [{ device: packet.in, flags: [] }] }
        : new Unknown('the file holds no routes'),
    natAddress(packet, kind) {
      if (kind === 'masquerade') return packet.src;
      return packet.in === undefined ? loopback(packet.family) : packet.dst;
    },
  };
}
