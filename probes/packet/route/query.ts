import { addressOf, contains, families, familyOf, toNumber } from '../../address.ts';
import type { Link } from '../../host/net/links.ts';
import type { NextHop, Route } from '../../host/net/routing.ts';
import { whileSame } from '../../memoized.ts';
import type { Model } from '../model.ts';
import { protocolNumber } from '../state.ts';
import { type Lookup, routerOf } from './router.ts';
import { lookupText } from './text.ts';

/** The node's address that speaks to `peer`, a gateway or a neighbour, through `device`. */
export function sourceAddress(links: Link[], device: string | undefined, peer: string): string | undefined {
  const usable = (link: Link): string[] =>
    link.addresses
      .filter(({ cidr, scope }) => familyOf(cidr) === familyOf(peer) && scope === 'global')
      .map(({ cidr }) => cidr);
  const own = links.filter(({ name }) => name === device).flatMap(usable);
  const candidates = own.length > 0 ? own : links.flatMap(usable);
  // IPv6 takes the address that shares the longest prefix with the peer.
  const distance = (cidr: string): bigint => toNumber(addressOf(cidr)) ^ toNumber(peer);
  if (familyOf(peer) === 'ipv6') candidates.sort((a, b) => Number(distance(a) - distance(b)));
  const chosen = own.find((cidr) => contains(cidr, peer)) ?? candidates[0];
  return chosen && addressOf(chosen);
}

export interface RouteAnswer extends Lookup {
  device?: string;
  gateway?: string;
  /** The address that the node would send from. */
  src?: string;
  text: string;
}

/** What `ip route get` answers, with no regard to forwarding or rp_filter. */
export async function routeTo(
  model: Model,
  query: { dst: string; src?: string; in?: string; mark?: number; protocol?: string; dport?: number },
): Promise<RouteAnswer> {
  const { dst, src, mark = 0, protocol = '' } = query;
  const family = familyOf(dst);
  const found = (await routerOf(model, family)).lookup({
    ...query,
    dst: toNumber(dst),
    src: src === undefined ? undefined : toNumber(src),
    mark: BigInt(mark),
    protocol: protocolNumber(protocol),
  });
  const text = lookupText(found, dst);
  if (found.type === 'local') return { ...found, text, device: 'lo', src: found.route?.prefsrc ?? dst };
  if (found.type !== 'unicast') return { ...found, text };
  const { device, gateway } = found.hops[0] ?? {};
  const peer = family === 'ipv4' && gateway !== undefined && familyOf(gateway) === family ? gateway : dst;
  return {
    ...found,
    text,
    device,
    gateway,
    src: found.route?.prefsrc ?? sourceAddress(await model.links(), device, peer),
  };
}

const defaultsIn = whileSame((routes: Route[]) =>
  routes.filter(({ table, dst }) => table === 'main' && dst.endsWith('/0')),
);

/** The next hops of the main table's default routes, in both families. */
export async function defaultHops(model: Model): Promise<NextHop[]> {
  const routes = await Promise.all(families.map((family) => model.routes(family)));
  return routes.flatMap(defaultsIn).flatMap(({ hops }) => hops);
}
