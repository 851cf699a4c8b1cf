import { addressOf, canonical, contains, isAddress, isCidr, isLoopback, networkOf } from '../../address.ts';
import { defineFact } from '../../facts.ts';
import type { Link } from '../../host/net/links.ts';
import { hostProcesses, links } from '../../node/basics.ts';
import { packetModel } from '../../node/packet-model.ts';
import { podNetwork } from '../../node/pods/network.ts';
import { otherNodes } from '../../node/pods/remotes.ts';
import { kubeletResolvConf } from '../../node/resolv-conf.ts';
import { apiServerAddresses, clusterDnsAddresses } from '../../node/services/core.ts';
import { defaultHops } from '../../packet/route/query.ts';

/** An address or network outside the pod network that the node or its pods depend on. */
export interface HostAddress {
  /** `the default gateway` */
  role: string;
  /** An address, or for a network a CIDR. */
  address: string;
  /** Where it was seen. */
  source: string;
}

export interface HostAddresses {
  /** The most vital first. */
  addresses: HostAddress[];
  /** The node's way out is through the pod bridge, so its pods are meant to be on its LAN. */
  sharesLan: boolean;
}

// A physical card has no kind. A veth is the uplink of a node that is itself a container.
const uplinkKinds = [undefined, 'bond', 'team', 'vlan', 'veth'];
const podLinkNames = /^(veth|cali|lxc|cilium_|eni|azv|gke)/;

export const hostAddresses = defineFact(async (_, facts): Promise<HostAddresses> => {
  const [all, model, { bridgeName, pods, tunnels }] = await Promise.all([
    facts.get(links),
    facts.get(packetModel),
    facts.get(podNetwork),
  ]);
  const ways = await defaultHops(model);
  const isUplink = ({ name, kind, master }: Link): boolean =>
    ways.some(({ device }) => device === name) ||
    name === 'docker0' ||
    (uplinkKinds.includes(kind) &&
      master === undefined &&
      !podLinkNames.test(name) &&
      !pods.some(({ device }) => device === name));
  const own = all
    .filter((link) => isUplink(link) && !tunnels.some((it) => it.link.name === link.name))
    .flatMap(({ name, addresses }) =>
      addresses
        .filter(({ cidr, scope }) => scope === 'global' && !isLoopback(addressOf(cidr)))
        .map(({ cidr }) => ({ name, cidr })),
    );

  const [api = [], dns = [], resolvConf, nodes] = await Promise.all([
    facts.ifKnown(apiServerAddresses),
    facts.ifKnown(clusterDnsAddresses),
    facts.ifKnown(kubeletResolvConf),
    otherNodes(facts),
  ]);
  const services = [...api, ...dns];
  const serviceRanges = (await facts.get(hostProcesses))
    .flatMap(({ flags }) => flags)
    .flatMap(([name, list]) => (name === 'service-cluster-ip-range' ? list.split(',').filter(isCidr) : []));
  const addresses: HostAddress[] = [
    ...ways.flatMap(({ gateway }) =>
      gateway === undefined ? [] : [{ role: 'the default gateway', address: gateway, source: 'default route' }],
    ),
    ...api.flatMap(({ endpoints }) =>
      endpoints.map(({ address, origin }) => ({ role: 'the API server', address, source: origin })),
    ),
    ...(resolvConf?.nameservers ?? [])
      // A node may use the cluster's DNS, or a resolver that listens on the pod bridge.
      .filter(({ address }) => isAddress(address) && !services.some((it) => it.address === address))
      .filter(
        ({ address }) => !all.some((link) => link.addresses.some(({ cidr }) => contains(addressOf(cidr), address))),
      )
      .map(({ address, line }) => ({
        role: 'the upstream resolver',
        address: canonical(address),
        source: `${resolvConf?.path ?? ''}:${line}`,
      })),
    ...nodes.flatMap(({ name, internalIps }) =>
      internalIps.map((address) => ({ role: `the node ${name}`, address, source: 'API server' })),
    ),
    ...own.map(({ name, cidr }) => ({
      role: `the network of ${name}`,
      address: networkOf(cidr),
      source: `${name} has ${cidr}`,
    })),
    ...serviceRanges.map((address) => ({ role: 'the Service range', address, source: '--service-cluster-ip-range' })),
    ...services
      .filter(({ origins, protocol }) => origins[0] !== 'kubelet' && protocol === 'tcp')
      .map(({ name, address }) => ({ role: 'the ClusterIP', address, source: `Service ${name}` })),
  ];
  return { addresses, sharesLan: ways.some(({ device }) => device !== undefined && device === bridgeName) };
});
