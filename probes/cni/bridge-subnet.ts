import { familyOf, networkOf, overlaps, prefixOf } from '../address.ts';
import { defineCheck, skip } from '../check.ts';
import type { Problem } from '../finding.ts';
import type { Link } from '../host/net/links.ts';
import { addressPlan } from '../node/cni/address-plan.ts';
import { networkInUse } from '../node/cni/network-in-use.ts';
import { sh } from '../shell.ts';
import { PODS_STUCK } from './wording.ts';

/** The plugin reads the bridge's addresses in order and stops at its own. Another IPv6 prefix may stay. */
function inTheWay(bridge: Link, gateways: string[]): string[] {
  const addresses = bridge.addresses.map(({ cidr }) => cidr);
  const own = addresses.findIndex((cidr) => gateways.includes(cidr));
  return addresses
    .slice(0, own < 0 ? undefined : own)
    .filter((cidr) =>
      gateways.some(
        (gateway) => familyOf(gateway) === familyOf(cidr) && (familyOf(cidr) === 'ipv4' || overlaps(gateway, cidr)),
      ),
    );
}

function staleAddress({ name }: Link, address: string, gateway: string, source: string): Problem {
  return {
    subject: `${name} ${address}`,
    severity: 'critical',
    summary: `The pod bridge ${name} still has the address ${address}, but this node's pod subnet is ${networkOf(gateway)}`,
    impact: [`${PODS_STUCK} with '"${name}" already has an IP address different from ${gateway}'`],
    evidence: [
      { source: `link ${name}`, text: `has ${address}` },
      { source, text: `gives pods ${networkOf(gateway)}, with the gateway ${gateway}` },
    ],
    remedy: {
      text: `Remove the old address; the next pod adds the right one. Pods that still have an address in ${networkOf(address)} lose their gateway, so recreate them.`,
      commands: [sh`ip address del ${address} dev ${name}`],
      undo: [sh`ip address add ${address} dev ${name}`],
    },
    explainedBy: [{ check: 'cni.stale-config' }, { check: 'cni.flannel-subnet' }],
  };
}

export const bridgeSubnet = defineCheck({
  id: 'cni.bridge-subnet',
  title: "The pod bridge's address belongs to the node's pod subnet",
  about:
    'A node that is deleted and registered again gets a new pod subnet, while its bridge keeps the old gateway address. ' +
    'The bridge plugin then refuses every pod. So it does when another network used a bridge of the same name before.',
  quietOn: [
    'no bridge yet, or one with no address or no carrier',
    'a second address of the other family',
    'forceAddress, with which the plugin replaces the address itself',
    'networks without a bridge, such as Calico and Cilium',
  ],
  symptoms: ['already has an IP address different from', 'already has a different IP', 'failed to set bridge addr'],
  async run(facts) {
    const { rangeSets, source, bridge: wanted } = await facts.get(addressPlan);
    if (!wanted?.isGateway) return skip("no bridge is the pods' gateway");
    const { bridge } = await facts.get(networkInUse);
    // The bridge plugin creates it with the first pod.
    if (!bridge) return skip('there is no pod bridge yet');
    if (wanted.forceAddress) return [];
    const gateways = rangeSets.flat().map(({ gateway, subnet }) => `${gateway}/${prefixOf(subnet)}`);
    return ['ipv4', 'ipv6'].flatMap((family) => {
      const own = gateways.filter((gateway) => familyOf(gateway) === family);
      return inTheWay(bridge, own).map((address) => staleAddress(bridge, address, own[0] ?? '', source));
    });
  },
});
