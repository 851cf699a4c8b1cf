import { addressOf, canonical, fromNumber, withPort } from '../../address.ts';
import type { Host } from '../../host/host.ts';
import type { Link } from '../../host/net/links.ts';
import type { Endpoint } from '../../packet/packet.ts';
import type { NodePort, ServiceSet } from './set.ts';

interface VirtualServer {
  protocol: string;
  address: string;
  port: number;
  targets: Endpoint[];
}

/** Reads `0A600001:01BB` and `[fd00:0096:0000:0000:0000:0000:0000:0001]:01BB`. */
function endpointOf(address: string, port: string): Required<Endpoint> {
  return {
    address: address.startsWith('[') ? canonical(address.slice(1, -1)) : fromNumber(BigInt(`0x${address}`), 'ipv4'),
    port: Number.parseInt(port, 16),
  };
}

function parseVirtualServers(table: string): VirtualServer[] {
  const servers: VirtualServer[] = [];
  const row = /^\s*(TCP|UDP|SCTP|->)\s+([\dA-F]{8}|\[[\da-f:]+\]):([\dA-F]{4})\s+\S+ *(\d*)/gm;
  for (const [, kind = '', address = '', port = '', weight] of table.matchAll(row)) {
    if (kind !== '->') servers.push({ protocol: kind.toLowerCase(), ...endpointOf(address, port), targets: [] });
    // A real server that is draining has the weight 0, and gets no new connections.
    else if (weight !== '0') servers.at(-1)?.targets.push(endpointOf(address, port));
  }
  return servers;
}

/** kube-proxy binds every Service's address to kube-ipvs0. A virtual server on any other address is a NodePort. */
export async function ipvsServices(host: Host, links: Link[]): Promise<ServiceSet | undefined> {
  const link = links.find(({ name }) => name === 'kube-ipvs0');
  if (!link) return undefined;
  const bound = new Set(link.addresses.map(({ cidr }) => addressOf(cidr)));
  const servers = parseVirtualServers((await host.networkStatistics('ip_vs')) ?? '');
  return {
    mode: 'ipvs',
    store: undefined,
    tables: [],
    ports: servers
      .filter(({ address }) => bound.has(address))
      .map(({ targets, ...server }) => ({
        ...server,
        name: undefined,
        hasEndpoints: targets.length > 0,
        evidence: {
          source: '/proc/net/ip_vs',
          text: `${server.protocol} ${withPort(server.address, server.port)} has ${targets.length} real servers`,
        },
        endpoints: () => Promise.resolve(targets),
      })),
    nodePorts: () =>
      Promise.resolve(
        servers
          .filter(({ address }) => !bound.has(address))
          .map(({ port, protocol, targets }): NodePort => ({
            port,
            protocol,
            ...(targets.length === 0 && { refused: true }),
          })),
      ),
  };
}
