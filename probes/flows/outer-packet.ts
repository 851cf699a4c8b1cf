import type { Family } from '../address.ts';
import type { Link } from '../host/net/links.ts';
import type { Route } from '../host/net/routing.ts';
import { memoized } from '../memoized.ts';
import type { Model } from '../packet/model.ts';
import { routeTo } from '../packet/route/query.ts';
import type { Branch } from '../packet/trace/branch.ts';
import { trace } from '../packet/trace/trace.ts';
import type { Topology } from './flow.ts';

/**
 * A tunnel that is bound to a link uses only that link's routes, and takes any other address for a neighbour.
 * VXLAN is bound only for its one fixed remote. The FDB entries that pod networks write name no link.
 */
export function boundTo(model: Model, { kind, tunnel: { device, remote = 'any' } = {} }: Link): Model {
  if (device === undefined || (kind === 'vxlan' && remote === 'any')) return model;
  const last = { type: 'unicast', table: 'main', protocol: 'boot', scope: 'link', metric: Infinity };
  const routes = memoized(async (family: Family): Promise<Route[]> => [
    ...(await model.routes(family)).filter(
      (it) => it.table === 'local' || it.hops.some((hop) => hop.device === device),
    ),
    ...(family === 'ipv4' ? [{ ...last, dst: '0.0.0.0/0', hops: [{ device, flags: [] }] }] : []),
  ]);
  return { ...model, routes };
}

/**
 * A tunnel's outer packet keeps the mark of the packet in it, and a rule or a routing rule may stop it for that alone.
 * Returns the branch as it goes on to that end, or else as it is. The tunnel's own flows judge the unmarked packet.
 */
export async function withOuterPacket(model: Model, { network, remoteOf }: Topology, inner: Branch): Promise<Branch> {
  const { mark, packet, fate } = inner;
  const tunnel = mark && fate === 'left' ? network.tunnels.find(({ link }) => link.name === packet.out) : undefined;
  // WireGuard gives its packets a mark of its own.
  const dst = tunnel && tunnel.kind !== 'wireguard' ? remoteOf(packet.dst)?.node : undefined;
  if (!tunnel || dst === undefined) return inner;
  const { src } = await routeTo(model, { dst });
  if (src === undefined) return inner;
  const outer = { src, dst, protocol: tunnel.protocol, dport: tunnel.port };
  const bound = boundTo(model, tunnel.link);
  const { verdict, shown } = await trace(bound, { ...outer, mark });
  if ((verdict !== 'drop' && verdict !== 'reject') || (await trace(bound, outer)).verdict !== 'accept') return inner;
  return {
    ...shown,
    rewrites: inner.rewrites,
    virtual: inner.virtual,
    errno: undefined,
    doubts: [...inner.doubts, ...shown.doubts],
    steps: [...inner.steps, ...shown.steps],
  };
}
