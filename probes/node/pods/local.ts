import { addressOf, canonical, contains, isSingle } from '../../address.ts';
import { defineFact, type Facts } from '../../facts.ts';
import type { Link } from '../../host/net/links.ts';
import { graces, isWithin } from '../age.ts';
import { clock, links, neighbours } from '../basics.ts';
import { addressPlan, leases, liveAttachments } from '../cni/address-plan.ts';
import { configInUse } from '../cni/config-in-use.ts';
import { networkInUse, podRoutes } from '../cni/network-in-use.ts';
import { isPodLink } from '../cni/networks.ts';
import { sandboxes } from '../runtime.ts';
import { byText } from '../../text.ts';
import { knownPods, podName } from './known.ts';

export interface LocalPod {
  address: string;
  /** Where the node's IP stack sees its packets arrive: the bridge, or the pod's own veth. */
  device: string;
  /** Its veth, where `device` is a bridge and the port is known. */
  port?: string;
  /** namespace/name */
  name?: string;
  /** Not known to be under 30 s old, or to be going away. */
  settled: boolean;
  /** An assumed pod has no veth and no route of its own. */
  observed: boolean;
}

/** What one source knows of a pod. */
interface Sighting {
  address: string;
  veth?: Link;
  name?: string;
  since?: number;
  leaving?: boolean;
}

/** Each address of a live pod, by the runtime or else the API server. Missing when neither tells. */
export const listedPods = defineFact(async (_, facts): Promise<(Sighting & { name: string })[] | undefined> => {
  const { all, byApi } = await facts.get(knownPods);
  const byRuntime = (await facts.ifKnown(sandboxes)) !== undefined;
  if (!byApi && !byRuntime) return undefined;
  const listsSome = all.some(({ api }) => api);
  return all.flatMap((pod) => {
    const { api, sandbox, network } = pod;
    // The API server can still show the address of a sandbox that has stopped.
    const live = byRuntime ? sandbox?.ready && network : ['Running', 'Pending'].includes(api?.phase ?? '') && api;
    if (!live || live.hostNetwork) return [];
    const since = (byRuntime ? sandbox : api)?.createdAt;
    // A pod that is deleted by force leaves the API server at once, and its sandbox some time later.
    const leaving = api ? api.deleting : listsSome;
    return live.ips.map((ip) => ({ address: canonical(ip), name: podName(pod), since, leaving }));
  });
});

async function fromResults(facts: Facts): Promise<Sighting[]> {
  const network = (await facts.ifKnown(configInUse))?.name;
  const results = (await facts.ifKnown(liveAttachments)) ?? [];
  return results.flatMap(({ veth, addresses, pod, network: joined, modifiedAt }) => {
    if (pod === undefined && joined !== network) return [];
    return addresses.map((address) => ({ address, veth, name: pod, since: modifiedAt }));
  });
}

async function fromRoutes(facts: Facts, all: Link[]): Promise<Sighting[]> {
  // A route to a port of a bridge leads to no pod, because the bridge takes the answers.
  const veths = new Map(all.filter((link) => isPodLink(link) && !link.master).map((link) => [link.name, link]));
  const onVeths = (await facts.get(podRoutes)).filter(({ hops }) => veths.has(hops[0]?.device ?? ''));
  return onVeths.flatMap(({ dst, hops: [hop] }) => {
    const veth = veths.get(hop?.device ?? '');
    if (!veth || !isSingle(dst) || hop?.gateway !== undefined) return [];
    const isUplink = veth.addresses.some(({ cidr, scope }) => scope === 'global' && !isSingle(cidr));
    // ptp puts the gateway on every veth, and over IPv6 the kernel adds a route to it.
    const isGateway = veth.addresses.some(({ cidr }) => addressOf(cidr) === addressOf(dst));
    return isUplink || isGateway ? [] : [{ address: addressOf(dst), veth }];
  });
}

/** For when nothing names the pods on a bridge. */
async function fromBridge(facts: Facts, bridge: Link, all: Link[]): Promise<Sighting[]> {
  if (!all.some(({ master }) => master === bridge.name)) return [];
  const { bootedAt } = await facts.get(clock);
  const answering = ((await facts.ifKnown(neighbours)) ?? []).filter(
    ({ device, mac }) => device === bridge.name && mac,
  );
  const leased = ((await facts.ifKnown(leases)) ?? []).filter(({ modifiedAt }) => modifiedAt > bootedAt);
  return [...answering, ...leased].map(({ address }) => ({ address }));
}

/** The pods that this node can be seen to have, settled ones first. */
export const observedPods = defineFact(async (_, facts): Promise<LocalPod[]> => {
  const [all, { now }, { bridge }] = await Promise.all([facts.get(links), facts.get(clock), facts.get(networkInUse)]);
  const listed = await facts.get(listedPods);
  const onNode = [...(await fromResults(facts)), ...(await fromRoutes(facts, all))];
  const guessed = bridge && !listed && onNode.length === 0 ? await fromBridge(facts, bridge, all) : [];

  const merged = new Map<string, Sighting>();
  for (const seen of [...(listed ?? []), ...onNode, ...guessed])
    merged.set(seen.address, { ...seen, ...merged.get(seen.address) });

  const ranges = (await facts.ifKnown(addressPlan))?.rangeSets.flat().map(({ subnet }) => subnet) ?? [];
  const bridged = [
    ...(bridge?.addresses.filter(({ scope }) => scope === 'global').map(({ cidr }) => cidr) ?? []),
    ...ranges,
  ];
  const pods = [...merged.values()].flatMap(({ address, veth, name, since = 0, leaving }): LocalPod[] => {
    const device =
      veth?.master ?? veth?.name ?? (bridged.some((cidr) => contains(cidr, address)) ? bridge?.name : undefined);
    // A pod on some other bridge, such as podman's, says nothing about the pod network.
    if (device === undefined || (veth?.master && veth.master !== bridge?.name && veth.master !== 'ovs-system'))
      return [];
    const settled = !leaving && !isWithin(graces.newPod, now, since);
    return [{ address, device, port: veth?.master && veth.name, name, settled, observed: true }];
  });
  return pods.sort((a, b) => Number(b.settled) - Number(a.settled) || byText(a.address, b.address));
});
