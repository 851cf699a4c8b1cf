import { addressOf } from '../address.ts';
import { messageOf } from '../errors.ts';
import { defineFact, type Facts } from '../facts.ts';
import type { Host } from '../host/host.ts';
import { namespaceOf } from '../host/intercept.ts';
import type { Link, Neighbour, PinnedMac, TunnelEndpoint } from '../host/net/links.ts';
import type { Listener } from '../host/net/sockets.ts';
import type { NetworkSource } from '../host/net/source.ts';
import { memoized } from '../memoized.ts';
import { packetModel } from '../node/packet-model.ts';
import { namespaces, type PodSpace, podSpaces } from '../node/pod-spaces.ts';
import { type PodNetwork, podNetwork } from '../node/pods/network.ts';
import { modelOf } from '../packet/load.ts';
import type { Model } from '../packet/model.ts';

/** How many namespaces that no pod is known to have are searched for a pod that has lost its address. */
const MAX_UNCLAIMED = 16;

/** One network namespace. Each part is read once. */
export interface Space {
  model: Model;
  links: Link[];
  neighbours(): Promise<Neighbour[]>;
  listeners(): Promise<Listener[]>;
  tunnelEndpoints(device: string): Promise<TunnelEndpoint[]>;
  /** Empty where they cannot be read, which must not cost the rest of the path. */
  pinnedMacs(bridge: string): Promise<PinnedMac[]>;
}

/** A pod, with its namespace if that can be entered. */
export interface Pod extends PodSpace {
  inside?: Space;
  /** Its own end of the veth. */
  link?: Link;
  /** Why `inside` is missing. */
  closed?: string;
}

/** A node and its pods. */
export interface Site {
  facts: Facts;
  space: Space;
  /** Missing on a machine that is not a node. */
  network: PodNetwork | undefined;
  pods: PodSpace[];
  podAt(address: string): PodSpace | undefined;
  open(pod: PodSpace): Promise<Pod>;
}

export const holds = ({ addresses }: Link, address: string): boolean =>
  addresses.some(({ cidr }) => addressOf(cidr) === address);

export const linkNamed = ({ links }: Space, name: string | undefined): Link | undefined =>
  links.find((link) => link.name === name);

export const podLabel = ({ name, addresses: [address = ''] }: PodSpace): string => name ?? address;

function once<T>(read: () => Promise<T>): () => Promise<T> {
  let answer: Promise<T> | undefined;
  return () => (answer ??= read());
}

async function spaceOf(source: NetworkSource, model: Model): Promise<Space> {
  return {
    model,
    links: await model.links(),
    neighbours: once(() => source.neighbours()),
    listeners: once(() => source.listeners()),
    tunnelEndpoints: memoized((device: string) => source.tunnelEndpoints(device)),
    pinnedMacs: memoized((bridge: string) => source.pinnedMacs(bridge).catch(() => [])),
  };
}

/** Kata and KubeVirt hand the veth's packets to a virtual machine, and gVisor takes them with a packet socket. */
async function hasOwnStack(source: NetworkSource, { links }: Space, pod: Pod): Promise<boolean> {
  if (pod.link?.master !== undefined || links.some(({ name }) => /^tap\d/.test(name))) return true;
  if (pod.addresses.some((address) => links.some((link) => holds(link, address)))) return false;
  return ((await source.networkStatistics('packet')) ?? '').includes('\n');
}

function opener(host: Host, facts: Facts, node: Space, pods: PodSpace[]): Site['open'] {
  const enter = memoized((netns: string) => {
    const source = namespaceOf(host, netns);
    return spaceOf(source, modelOf(source));
  });

  /** A link's index counts only within its namespace, so each end must name the other. */
  async function attach(pod: PodSpace, netns: string): Promise<Pod> {
    const inside = await enter(netns);
    const ends = inside.links.flatMap((link) => {
      const veth = node.links.find(({ index, peer }) => index === link.peer && peer === link.index);
      return veth && (pod.veth === undefined || veth.name === pod.veth.name) ? [{ link, veth }] : [];
    });
    const end = ends.find(({ link }) => pod.addresses.some((address) => holds(link, address))) ?? ends[0];
    return { ...pod, netns, inside, ...end, vethName: end?.veth.name ?? pod.vethName };
  }

  async function find(pod: PodSpace): Promise<Pod | undefined> {
    const known = pod.netns === undefined ? undefined : await attach(pod, pod.netns);
    if (known && (known.link || !pod.veth)) return known;
    const claimed = new Set(pods.map(({ netns }) => netns));
    const others = ((await facts.ifKnown(namespaces)) ?? [])
      .filter(({ path, glance }) => !claimed.has(path) && (pod.veth ?? !glance))
      .sort((a, b) => (a.glance?.addresses.length ?? 0) - (b.glance?.addresses.length ?? 0));
    for (const { path } of others.slice(0, MAX_UNCLAIMED)) {
      // One that has just ended cannot be entered, and is not this pod's.
      const found = await attach(pod, path).catch(() => undefined);
      const link = found?.link;
      if (link && (pod.veth ?? pod.addresses.some((address) => holds(link, address)))) return found;
    }
    return undefined;
  }

  return memoized(async (pod: PodSpace): Promise<Pod> => {
    const ownStack = { ...pod, sandboxed: true, closed: 'its runtime has a network stack of its own' };
    if (pod.sandboxed) return ownStack;
    try {
      const found = await find(pod);
      if (!found?.inside || found.netns === undefined) return { ...pod, closed: 'its network namespace was not found' };
      return (await hasOwnStack(namespaceOf(host, found.netns), found.inside, found)) ? ownStack : found;
    } catch (error) {
      return { ...pod, closed: messageOf(error) };
    }
  });
}

/** It enters no pod's namespace until `open` asks for it. */
export const site = defineFact(async (host, facts): Promise<Site> => {
  const [model, network, pods = []] = await Promise.all([
    facts.get(packetModel),
    facts.ifKnown(podNetwork),
    facts.ifKnown(podSpaces),
  ]);
  const byAddress = new Map(pods.flatMap((pod) => pod.addresses.map((address) => [address, pod] as const)));
  const space = await spaceOf(host, { ...model, portOf: (address) => byAddress.get(address)?.veth?.name });
  return { facts, space, network, pods, podAt: (it) => byAddress.get(it), open: opener(host, facts, space, pods) };
});
