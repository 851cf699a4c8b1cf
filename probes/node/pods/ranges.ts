import { addressOf, bitsOf, contains, familyOf, isCidr, networkOf, overlaps, prefixOf, spanOf } from '../../address.ts';
import { recordedOr } from '../../errors.ts';
import { defineFact } from '../../facts.ts';
import { rangeFinder } from '../../range-finder.ts';
import { networks } from '../cni/networks.ts';
import { apiServerAddresses } from '../services/core.ts';
import { type PodNetwork, podNetwork } from './network.ts';

/** Every IP pool, and those whose pods are masqueraded. Newer releases have renamed the set of all pools. */
const calicoPools = defineFact(async (host): Promise<{ all: string[]; masqueraded: string[] }> => {
  async function members(...sets: string[]): Promise<string[]> {
    const names = sets.flatMap((set) => [`cali40${set}`, `cali60${set}`]);
    const texts = await Promise.all(names.map((name) => recordedOr(host.ipset(name), undefined)));
    return texts.flatMap((text = '') => text.match(/(?<=^add \S+ )\S+/gm) ?? []).filter(isCidr);
  }
  return { all: await members('all-ipam-pools', 'network-ip-pools'), masqueraded: await members('masq-ipam-pools') };
});

/** Leaves out each range that lies inside another. */
function widest(ranges: string[]): string[] {
  const kept = new Set<string>();
  const prefixes = new Set<number>();
  for (const range of ranges.toSorted((a, b) => prefixOf(a) - prefixOf(b))) {
    const shorter = [...prefixes].filter((prefix) => prefix < prefixOf(range));
    if (shorter.some((prefix) => kept.has(networkOf(`${addressOf(range)}/${prefix}`)))) continue;
    kept.add(networkOf(range));
    prefixes.add(prefixOf(range));
  }
  return [...kept];
}

/** The cluster's pod ranges as kube-proxy's rules name them. */
export const proxyRanges = defineFact(async (_, facts) =>
  (await facts.get(apiServerAddresses)).flatMap(({ clusterCidr }) => clusterCidr ?? []),
);

/** The widest ranges that pods really get their addresses from. */
export const podRanges = defineFact(async (_, facts): Promise<string[]> => {
  const { cni, subnets, clusterRanges, remotes, pods } = await facts.get(podNetwork);
  const { all: pools = [], masqueraded = [] } = (cni === 'calico' ? await facts.ifKnown(calicoPools) : undefined) ?? {};
  const told = (await facts.ifKnown(proxyRanges)) ?? [];
  // What --cluster-cidr says binds only a network that is known to follow it.
  const follows =
    pools.length === 0 && (cni === 'canal' || networks.some(({ name, dataplane }) => name === cni && !dataplane));
  const cluster = follows
    ? [...clusterRanges, ...told.filter((range) => subnets.some((it) => contains(range, it)))]
    : [];
  const routed = remotes.filter(
    ({ device, subnet }) => /^flannel|^tunl0$|\.calico$/.test(device ?? '') && isCidr(subnet),
  );
  const seen = [...subnets, ...routed.map(({ subnet }) => subnet)];
  // A disabled pool gives out no address. Calico's guide makes one over the nodes' network, to spare that network NAT.
  const used = pools.filter(
    (pool) =>
      masqueraded.includes(pool) ||
      pods.some(({ address }) => contains(pool, address)) ||
      seen.some((block) => contains(pool, block)),
  );
  return widest([...used, ...cluster, ...seen]);
});

/** The widest range that is taken for a cluster's when nothing names it. */
const WIDEST_PREFIX = { ipv4: 12, ipv6: 40 };

/** The smallest network that holds all of these. */
function covering(ranges: string[]): string | undefined {
  const [first] = ranges;
  if (first === undefined) return undefined;
  const { family, first: start } = spanOf(first);
  const differing = ranges.map(spanOf).reduce((bits, it) => bits | (it.first ^ start) | (it.last ^ start), 0n);
  const prefix = bitsOf(family) - (differing === 0n ? 0 : differing.toString(2).length);
  return prefix >= WIDEST_PREFIX[family] ? networkOf(`${addressOf(first)}/${prefix}`) : undefined;
}

/**
 * Returns the range of the pods that an address is one of, in the family of the node's network `lan`.
 * Pods come and go, so a rule for one of them would not last. `named` are ranges that kube-proxy's rules name.
 */
export function podRangeFinder(
  { clusterRanges, subnets, remotes, pods }: Pick<PodNetwork, 'clusterRanges' | 'subnets' | 'remotes' | 'pods'>,
  named: string[],
  lan: string,
): (address: string) => string | undefined {
  const seen = [...subnets, ...remotes.map(({ subnet }) => subnet), ...pods.map(({ address }) => address)];
  const parts = seen.filter((part) => familyOf(part) === familyOf(lan));
  const [rangeOf, partOf] = [rangeFinder([...clusterRanges, ...named], String), rangeFinder(parts, String)];
  let guesses: string[] | undefined;
  return (address) => {
    const [range, part] = [rangeOf(address), partOf(address)];
    if (range !== undefined || part === undefined) return range;
    // In a cloud's own network, pods have addresses beside the node's and no subnet.
    if (contains(lan, part)) return part.includes('/') ? part : lan;
    guesses ??= [covering(parts) ?? []].flat().filter((whole) => !overlaps(whole, lan));
    return guesses[0] ?? part;
  };
}
