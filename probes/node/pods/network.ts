import { addressAt, addressOf, contains, familyOf, isCidr, networkOf, prefixOf } from '../../address.ts';
import { defineFact, type Facts } from '../../facts.ts';
import type { Link } from '../../host/net/links.ts';
import { hostProcesses } from '../basics.ts';
import { ownNode } from '../cluster.ts';
import { addressPlan } from '../cni/address-plan.ts';
import { configInUse } from '../cni/config-in-use.ts';
import { flannelNote } from '../cni/flannel-notes.ts';
import { networkInUse, podRoutes } from '../cni/network-in-use.ts';
import type { Dataplane } from '../cni/networks.ts';
import { subnetEnv } from '../cni/subnet-env.ts';
import { distribution, kubeletPresence } from '../installation.ts';
import { type LocalPod, observedPods } from './local.ts';
import { isCalicoRoute, readRemotes, type RemoteSubnet } from './remotes.ts';
import { type Tunnel, tunnelLinks } from './tunnels.ts';

export type { Dataplane, LocalPod, RemoteSubnet, Tunnel };

export interface PodNetwork {
  /** The network that carries pods, by its name in the table of networks or its plugin's type; or `canal`. */
  cni: string | undefined;
  /** Its config's plugins in order, with those that Multus delegates to. */
  plugins: string[];
  dataplane: Dataplane;
  /** Pods' addresses are the cloud network's own, so they overlap the host's by design. */
  cloudAddresses: boolean;
  /** This node's pod subnets, or Calico's blocks. */
  subnets: string[];
  /** The cluster's pod ranges, where anything on the node tells them. */
  clusterRanges: string[];
  /** The Linux bridge that pods attach to, also before the first pod makes it. */
  bridgeName: string | undefined;
  bridge: Link | undefined;
  /** Observed and settled pods first. With none observed in a family, one is assumed from the subnet. */
  pods: LocalPod[];
  /** Other nodes' pod subnets, observed ones first. */
  remotes: RemoteSubnet[];
  /** The pod network's tunnels that are up and in use. */
  tunnels: Tunnel[];
}

const distinctNetworks = (cidrs: string[]): string[] => [...new Set(cidrs.map(networkOf))];

/** By the first source that tells. */
async function readSubnets(facts: Facts, pods: LocalPod[]): Promise<string[]> {
  const { cni, bridge } = await facts.get(networkInUse);
  const planned = (await facts.ifKnown(addressPlan))?.rangeSets.flat().map(({ subnet }) => subnet);
  // Calico claims each of its blocks with a blackhole route.
  const blocks = (await facts.get(podRoutes)).filter(
    (route) => cni === 'calico' && route.type === 'blackhole' && isCalicoRoute(route),
  );
  const onBridge = bridge?.addresses.filter(({ scope }) => scope === 'global').map(({ cidr }) => cidr);
  const podCidrs = (await facts.ifKnown(ownNode))?.podCidrs.filter((cidr) =>
    pods.some(({ address }) => contains(cidr, address)),
  );
  const sources = [
    planned,
    blocks.map(({ dst }) => dst),
    (await facts.ifKnown(subnetEnv))?.subnets,
    onBridge,
    podCidrs,
  ];
  return distinctNetworks(sources.find((source) => source?.length) ?? []);
}

async function readClusterRanges(facts: Facts, own: string[]): Promise<string[]> {
  const flags = (await facts.get(hostProcesses))
    .flatMap(({ flags }) => flags)
    .filter(([name]) => name === 'cluster-cidr');
  const routes = (await facts.ifKnown(configInUse))?.plugin.ipam?.routes ?? [];
  const named = [
    ...((await facts.ifKnown(subnetEnv))?.networks ?? []),
    ...flags.flatMap(([, list]) => list.split(',')),
    ...routes,
  ];
  // A range that holds none of this node's pods is one that the CNI does not follow.
  return distinctNetworks(
    named.filter((cidr) => isCidr(cidr) && prefixOf(cidr) > 0 && own.some((inner) => contains(cidr, inner))),
  );
}

function assumePods(subnets: string[], observed: LocalPod[], device: string, bridge: Link | undefined): LocalPod[] {
  const pods = [...observed];
  for (const subnet of subnets) {
    if (pods.some(({ address }) => familyOf(address) === familyOf(subnet))) continue;
    const address = addressAt(
      subnet,
      bridge?.addresses.some(({ cidr }) => addressOf(cidr) === addressAt(subnet, 2)) ? 3 : 2,
    );
    if (contains(subnet, address)) pods.push({ address, device, settled: true, observed: false });
  }
  return pods;
}

/** flanneld leaves the link of its old backend behind when it is given another. */
async function tunnelsInUse(facts: Facts, cni: string | undefined, remotes: RemoteSubnet[]): Promise<Tunnel[]> {
  const [all, node] = await Promise.all([facts.get(tunnelLinks), facts.ifKnown(ownNode)]);
  const devices = new Set(remotes.flatMap(({ device }) => device ?? []));
  const backend = flannelNote(node, 'backend-type');
  const routesDirectly = [...devices].some((device) => all.every(({ tunnel }) => tunnel.link.name !== device));
  const isLeftover = ({ link, kind }: Tunnel): boolean =>
    link.name.startsWith('flannel') && (backend === undefined ? routesDirectly : backend !== kind);
  return all
    .filter(
      ({ tunnel, known }) =>
        devices.has(tunnel.link.name) || (known?.of.includes(cni ?? '') && !known.mayIdle && !isLeftover(tunnel)),
    )
    .map(({ tunnel }) => tunnel);
}

/** Needs no API server or runtime. Rejects with `Absent` where there is neither a kubelet nor a sign of a pod network. */
export const podNetwork = defineFact(async (host, facts): Promise<PodNetwork> => {
  const { network, cni, dataplane, bridgeName, bridge } = await facts.get(networkInUse);
  const config = await facts.ifKnown(configInUse);
  if (!network) await facts.get(kubeletPresence);

  const observed = await facts.get(observedPods);
  const subnets = await readSubnets(facts, observed);
  const clusterRanges = await readClusterRanges(
    facts,
    subnets.length > 0 ? subnets : observed.map(({ address }) => address),
  );
  const remotes = await readRemotes(host, facts, subnets, clusterRanges);
  return {
    cni,
    plugins: config?.plugins.map(({ type }) => type) ?? [],
    dataplane,
    cloudAddresses: Boolean(network?.cloudAddresses) || (await facts.get(distribution)).name === 'gke',
    subnets,
    clusterRanges,
    bridgeName,
    bridge,
    pods: assumePods(subnets, observed, bridgeName ?? `${network?.vethPrefix ?? 'veth'}0`, bridge),
    remotes,
    tunnels: await tunnelsInUse(facts, cni, remotes),
  };
});
