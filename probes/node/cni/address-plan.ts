import { addressAt, canonical, familyOf, isCidr, networkOf } from '../../address.ts';
import { defineFact } from '../../facts.ts';
import type { CniRange } from '../../host/cni/config.ts';
import { links } from '../basics.ts';
import { ownNode } from '../cluster.ts';
import { configInUse } from './config-in-use.ts';
import { isPodLink } from './networks.ts';
import { subnetEnv } from './subnet-env.ts';

export interface Range extends CniRange {
  gateway: string;
}

/** How the config in use gives pods their addresses, with flannel's and Calico's indirections followed. */
export interface AddressPlan {
  /** host-local's ranges. A pod gets one address from each set. Empty under any other IPAM. */
  rangeSets: Range[][];
  /** The file that sets them. */
  source: string;
  leaseFolder: string;
  bridge?: { name: string; isGateway: boolean; forceAddress: boolean };
}

const LEASE_ROOT = '/var/lib/cni/networks';

export const addressPlan = defineFact(async (_, facts): Promise<AddressPlan> => {
  const { plugin, name, path } = await facts.get(configInUse);
  const env = await facts.get(subnetEnv);
  const maker = plugin.flannel?.delegate ?? plugin;

  async function resolve(range: CniRange): Promise<Range[]> {
    let subnet: string | undefined = range.subnet;
    if (!isCidr(subnet)) {
      const family = /IPv6$/i.test(subnet) ? 'ipv6' : 'ipv4';
      const podCidrs = (await facts.ifKnown(ownNode))?.podCidrs ?? env?.subnets;
      subnet = podCidrs?.find((cidr) => familyOf(cidr) === family);
    }
    if (subnet === undefined) return [];
    return [{ ...range, subnet: networkOf(subnet), gateway: canonical(range.gateway ?? addressAt(subnet, 1)) }];
  }
  const given = plugin.flannel ? (env?.subnets ?? []).map((subnet) => [{ subnet }]) : (plugin.ipam?.rangeSets ?? []);
  const rangeSets = await Promise.all(given.map(async (set) => (await Promise.all(set.map(resolve))).flat()));
  return {
    rangeSets: rangeSets.filter((set) => set.length > 0),
    source: plugin.flannel && env ? env.path : path,
    leaseFolder: `${plugin.ipam?.dataDir ?? LEASE_ROOT}/${name}`,
    ...(maker.type === 'bridge' && {
      bridge: {
        name: maker.bridge ?? 'cni0',
        isGateway: maker.isGateway ?? plugin.flannel !== undefined,
        forceAddress: maker.forceAddress ?? false,
      },
    }),
  };
});

export const leases = defineFact(async (host, facts) => {
  const { rangeSets, leaseFolder } = await facts.get(addressPlan);
  return rangeSets.length > 0 ? host.cniLeases(leaseFolder) : [];
});

/** libcni keeps each sandbox's result here, whatever the runtime. */
export const attachments = defineFact((host) => host.cniAttachments('/var/lib/cni/results'));

/**
 * The results of sandboxes that still have their veth. A result can outlive its sandbox, and Calico and AWS name
 * the veth after the pod, so of the sandboxes that name one veth only the newest has it.
 */
export const liveAttachments = defineFact(async (_, facts) => {
  const [results, all] = await Promise.all([facts.get(attachments), facts.get(links)]);
  const veths = new Map(all.filter(isPodLink).map((link) => [link.name, link]));
  const attached = results
    .toSorted((a, b) => a.modifiedAt - b.modifiedAt)
    .flatMap((result) => {
      const veth = result.links.map((name) => veths.get(name)).find(Boolean);
      return veth ? [{ ...result, veth }] : [];
    });
  const owners = new Map(attached.map(({ veth, sandbox }) => [veth, sandbox]));
  return attached.filter(({ veth, sandbox }) => owners.get(veth) === sandbox);
});
