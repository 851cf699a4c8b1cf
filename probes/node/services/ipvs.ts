import { addressOf, toNumber, withPort } from '../../address.ts';
import type { Host } from '../../host/host.ts';
import { parseVirtualServers, type VirtualServer } from '../../packet/ipvs.ts';
import type { Model } from '../../packet/model.ts';
import { API_SERVICE, type NodePort, type ServiceSet } from './set.ts';

/** IPVS keeps no names. The `kubernetes` Service has the first address of the Services' range, and port 443. */
function apiService(servers: VirtualServer[]): VirtualServer | undefined {
  const firsts = servers.filter(
    ({ address, port, protocol }) => port === 443 && protocol === 'tcp' && (toNumber(address) & 0xffn) === 1n,
  );
  return firsts.length === 1 ? firsts[0] : undefined;
}

/** kube-proxy binds every Service's address to kube-ipvs0. A virtual server on any other address is a NodePort. */
export async function ipvsServices(host: Host, model: Model): Promise<ServiceSet | undefined> {
  const link = (await model.links()).find(({ name }) => name === 'kube-ipvs0');
  if (!link) return undefined;
  const bound = new Set(link.addresses.map(({ cidr }) => addressOf(cidr)));
  const traced = await model.virtualServers?.();
  const servers = [...(traced ?? parseVirtualServers(await host.networkStatistics('ip_vs'))).values()];
  const ofClusterIps = servers.filter(({ address }) => bound.has(address));
  const api = traced && apiService(ofClusterIps);
  return {
    mode: 'ipvs',
    store: undefined,
    tables: [],
    ports: ofClusterIps.map(({ targets, ...server }) => ({
      ...server,
      name: targets === api?.targets ? API_SERVICE : undefined,
      hasEndpoints: targets.length > 0,
      evidence: {
        source: '/proc/net/ip_vs',
        text: `${server.protocol} ${withPort(server.address, server.port)} has ${targets.length} real servers`,
      },
      endpoints: () => Promise.resolve(targets.map(({ address, port }) => ({ address, port }))),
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
