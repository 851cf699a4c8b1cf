// The kernel's load balancer, as /proc/net/ip_vs lists it.
import { addressOf, canonical, fromNumber, withPort } from '../address.ts';
import type { Link } from '../host/net/links.ts';
import type { Endpoint } from './packet.ts';

/** With 0 here, IPVS takes its packets out of conntrack, so that no NAT rule applies to them. */
export const IPVS_CONNTRACK = 'net/ipv4/vs/conntrack';

/** kube-proxy and kube-router give the node every Service's address on these, so that its packets reach IPVS. */
export const isServiceLink = ({ name }: Link): boolean => name === 'kube-ipvs0' || name === 'kube-dummy-if';

export const serviceAddresses = (links: Link[]): Set<string> =>
  new Set(links.filter(isServiceLink).flatMap(({ addresses }) => addresses.map(({ cidr }) => addressOf(cidr))));

export interface RealServer extends Required<Endpoint> {
  /** `Masq` translates the destination. `Route` and `Tunnel` pass the packet on as it is. */
  method: string;
}

export interface VirtualServer extends Required<Endpoint> {
  protocol: string;
  /** The real servers that get new connections. One that is draining has the weight 0, and is left out. */
  targets: RealServer[];
}

/** The virtual servers, by `serverLabel`. Those that match a mark, as for direct server return, are left out. */
export type VirtualServers = Map<string, VirtualServer>;

export const serverLabel = ({ address, port, protocol }: Omit<VirtualServer, 'targets'>): string =>
  `${withPort(address, port)}/${protocol}`;

/** Reads `0A600001:01BB` and `[fd00:0096:0000:0000:0000:0000:0000:0001]:01BB`. */
function endpointOf(address: string, port: string): Required<Endpoint> {
  return {
    address: address.startsWith('[') ? canonical(address.slice(1, -1)) : fromNumber(BigInt(`0x${address}`), 'ipv4'),
    port: Number.parseInt(port, 16),
  };
}

export function parseVirtualServers(table = ''): VirtualServers {
  const servers: VirtualServers = new Map();
  const row = /^FWM|^ *(TCP|UDP|SCTP|->) +([\dA-F]{8}|\[[\da-f:]+\]):([\dA-F]{4}) +(\S+) *(\d*)/gm;
  let server: VirtualServer | undefined;
  for (const [, kind, address = '', port = '', method = '', weight] of table.matchAll(row)) {
    if (kind === '->') {
      if (weight !== '0') server?.targets.push({ ...endpointOf(address, port), method });
      continue;
    }
    server =
      kind === undefined ? undefined : { protocol: kind.toLowerCase(), ...endpointOf(address, port), targets: [] };
    if (server) servers.set(serverLabel(server), server);
  }
  return servers;
}
