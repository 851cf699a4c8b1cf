import { contains, familyOf, isCidr, networkOf } from '../../address.ts';
import { podNetwork } from './network.ts';
import { networks } from '../cni/networks.ts';
import { defineFact } from '../../facts.ts';

import { apiServerAddresses } from '../services/core.ts';

const calicoPools = defineFact(async (host): Promise<string[]> => {
  const sets = await Promise.all(['cali40all-ipam-pools', 'cali60all-ipam-pools'].map((name) => host.ipset(name)));
  return sets.flatMap((text = '') => text.match(/(?<=^add \S+ )\S+/gm) ?? []).filter(isCidr);
});

/** The widest ranges that pods really get their addresses from. */
export const podRanges = defineFact(async (_, facts): Promise<string[]> => {
  const { cni, subnets, clusterRanges, remotes } = await facts.get(podNetwork);
  const pools = (cni === 'calico' ? await facts.ifKnown(calicoPools) : undefined) ?? [];
  const told = ((await facts.ifKnown(apiServerAddresses)) ?? []).flatMap(({ clusterCidr }) => clusterCidr ?? []);
  // What --cluster-cidr says binds only a network that is known to follow it.
  const follows =
    pools.length === 0 && (cni === 'canal' || networks.some(({ name, dataplane }) => name === cni && !dataplane));
  const cluster = follows
    ? [...clusterRanges, ...told.filter((range) => subnets.some((it) => contains(range, it)))]
    : [];
  const routed = remotes.filter(
    ({ device, subnet }) => /^flannel|^tunl0$|\.calico$/.test(device ?? '') && isCidr(subnet),
  );
  const ranges: string[] = [];
  for (const range of [...pools, ...cluster, ...subnets, ...routed.map(({ subnet }) => subnet)].map(networkOf)) {
    if (!ranges.some((wider) => familyOf(wider) === familyOf(range) && contains(wider, range))) ranges.push(range);
  }
  return ranges;
});
