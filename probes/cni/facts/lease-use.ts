import { type Family, familyOf, spanOf, toNumber } from '../../address.ts';
import { defineFact, type Facts } from '../../facts.ts';
import type { Dated, Lease } from '../../host/cni/source.ts';
import { graces, isWithin } from '../../node/age.ts';
import { clock } from '../../node/basics.ts';
import { ownPods } from '../../node/cluster.ts';
import { addressPlan, attachments, leases, type Range } from '../../node/cni/address-plan.ts';
import { kubeletSettings } from '../../node/kubelet/settings.ts';
import { listedPods } from '../../node/pods/local.ts';
import { listedSandboxes } from '../../node/runtime.ts';

const DEFAULT_MAX_PODS = 110;

/** How full one of host-local's sets of ranges is. */
export interface LeaseUse {
  family: Family;
  subnets: string[];
  capacity: number;
  leases: Dated<Lease>[];
  /** Leases of sandboxes that are gone. Missing when the runtime cannot be asked. */
  orphans?: Dated<Lease>[];
}

/** host-local leaves out the network's address, the gateway and IPv4's broadcast address. */
function boundsOf({ subnet, start, end, gateway }: Range): { first: bigint; last: bigint; gateway: bigint } {
  const span = spanOf(subnet);
  return {
    first: start === undefined ? span.first + 1n : toNumber(start),
    last: end === undefined ? span.last - (span.family === 'ipv4' ? 1n : 0n) : toNumber(end),
    gateway: toNumber(gateway),
  };
}

/** k3s can hide a raised limit, which the number of its pods then shows. */
export const maxPods = defineFact(async (_, facts) => {
  const [kubelet, pods = []] = await Promise.all([facts.ifKnown(kubeletSettings), facts.ifKnown(ownPods)]);
  const live = pods.filter(({ phase }) => ['Running', 'Pending'].includes(phase));
  return Math.max(kubelet?.maxPods.value ?? DEFAULT_MAX_PODS, live.length);
});

async function orphansAmong(facts: Facts, all: Dated<Lease>[]): Promise<Dated<Lease>[] | undefined> {
  const known = (await facts.ifKnown(listedSandboxes))?.map(({ id }) => id);
  if (!known) return undefined;
  const ids = new Set(known);
  const { now } = await facts.get(clock);
  // A lease that has lost its content may still be that of a running pod.
  const inUse = new Set((await facts.ifKnown(listedPods))?.map(({ address }) => address));
  const unknown = all.filter(({ sandbox, address }) => !ids.has(sandbox) && !inUse.has(address));
  // The runtime lists a sandbox only some time after its lease is written. Still, no more can be under way than there are pods.
  const isYoung = ({ modifiedAt }: Dated<Lease>): boolean => isWithin(graces.newSandbox, now, modifiedAt);
  const waiting = (await facts.ifKnown(ownPods))?.filter(({ phase }) => phase === 'Pending').length;
  if (unknown.filter(isYoung).length <= (waiting === undefined ? await facts.get(maxPods) : waiting * 2 + 2)) {
    return unknown.filter((lease) => !isYoung(lease));
  }
  const attached = new Set((await facts.get(attachments)).map(({ sandbox }) => sandbox));
  return unknown.filter((lease) => !isYoung(lease) || !attached.has(lease.sandbox));
}

export const leaseUse = defineFact(async (_, facts): Promise<LeaseUse[]> => {
  const { rangeSets } = await facts.get(addressPlan);
  const all = await facts.get(leases);
  const uses = rangeSets.map(async (set): Promise<LeaseUse> => {
    const bounds = set.map(boundsOf);
    const sizes = bounds.map(
      ({ first, last, gateway }) => Number(last - first) + (first <= gateway && gateway <= last ? 0 : 1),
    );
    const family = familyOf(set[0]?.subnet ?? '');
    const inside = all.filter(({ address }) => {
      const number = toNumber(address);
      return (
        familyOf(address) === family &&
        bounds.some(({ first, last, gateway }) => first <= number && number <= last && number !== gateway)
      );
    });
    const capacity = Math.max(
      0,
      sizes.reduce((sum, size) => sum + size, 0),
    );
    return {
      family,
      subnets: set.map(({ subnet }) => subnet),
      capacity,
      leases: inside,
      orphans: await orphansAmong(facts, inside),
    };
  });
  return Promise.all(uses);
});
