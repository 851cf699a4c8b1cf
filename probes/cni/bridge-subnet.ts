import { basename } from 'node:path/posix';
import { addressOf, contains, families, familyOf, networkOf, overlaps, prefixOf } from '../address.ts';
import { defineCheck, skip } from '../check.ts';
import type { Facts } from '../facts.ts';
import type { Evidence, Problem, Remedy } from '../finding.ts';
import type { Link } from '../host/net/links.ts';
import { namedAddresses } from '../node/addresses.ts';
import { isRecent } from '../node/age.ts';
import { links } from '../node/basics.ts';
import { ownNode } from '../node/cluster.ts';
import { addressPlan } from '../node/cni/address-plan.ts';
import { networkInUse } from '../node/cni/network-in-use.ts';
import { observedPods } from '../node/pods/local.ts';
import { sh } from '../shell.ts';
import { defaultUplink } from './facts/uplink.ts';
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

interface Plan {
  /** As the bridge must have it: 10.244.1.1/24. */
  gateway: string;
  source: string;
  /** Running pods use that gateway. */
  inUse: boolean;
}

const planEvidence = ({ gateway, source }: Plan): Evidence => ({
  source,
  text: `gives pods ${networkOf(gateway)}, with the gateway ${gateway}`,
});

async function staleRemedy(
  facts: Facts,
  { name }: Link,
  address: string,
  { gateway, source, inUse }: Plan,
): Promise<Remedy> {
  const [node, named = [], uplink] = await Promise.all([
    facts.ifKnown(ownNode),
    facts.ifKnown(namedAddresses),
    defaultUplink(facts, familyOf(address)),
  ]);
  if (uplink?.name === name || named.some((it) => it.address === addressOf(address)))
    return { text: `Leave the address: the node itself needs it. Name another bridge in ${source}.` };
  const holds = (cidr: string): boolean => node?.podCidrs.includes(networkOf(cidr)) === true;
  if (holds(address) && !holds(gateway))
    return {
      text: `The bridge is right: the Node's podCIDR is ${networkOf(address)}. Put that subnet back into ${source}.`,
    };
  const edit = (verb: string, cidr: string): string => sh`ip address ${verb} ${cidr} dev ${name}`;
  return {
    text: `Remove the old address${inUse ? ' and add' : '; the next pod adds'} the right one. Pods that still have an address in ${networkOf(address)} may lose their gateway: recreate those.`,
    commands: [edit('del', address), ...(inUse ? [edit('replace', gateway)] : [])],
    undo: [edit('add', address)],
  };
}

async function staleAddress(facts: Facts, bridge: Link, address: string, plan: Plan): Promise<Problem> {
  const [{ name }, { gateway }] = [bridge, plan];
  return {
    subject: `${name} ${address}`,
    severity: 'critical',
    summary: `The pod bridge ${name} has the address ${address}, but ${basename(plan.source)} gives pods the gateway ${gateway}`,
    impact: [`${PODS_STUCK} with '"${name}" already has an IP address different from ${gateway}'`],
    evidence: [{ source: `link ${name}`, text: `has ${address}` }, planEvidence(plan)],
    remedy: await staleRemedy(facts, bridge, address, plan),
    explainedBy: [{ check: 'cni.stale-config' }, { check: 'cni.flannel-subnet' }],
  };
}

function lostAddress({ name }: Link, plan: Plan): Problem {
  const { gateway } = plan;
  return {
    subject: `${name} ${gateway}`,
    severity: 'critical',
    summary: `The pod bridge ${name} has lost its address ${gateway}, which is the gateway of the running pods`,
    impact: ['pods here reach nothing beyond their bridge, and nothing reaches them'],
    evidence: [{ source: `link ${name}`, text: `lacks ${gateway}` }, planEvidence(plan)],
    remedy: {
      text: `Put the address back. If NetworkManager or systemd-networkd removed it, have it leave ${name} alone.`,
      commands: [sh`ip address add ${gateway} dev ${name}`],
      undo: [sh`ip address del ${gateway} dev ${name}`],
    },
  };
}

/** The kernel routes a subnet to the first link that had it, so pods on a second bridge get no replies. */
function otherBridge({ name }: Link, wanted: string, plan: Plan): Problem {
  return {
    subject: `${name} and ${wanted}`,
    severity: 'critical',
    summary: `${basename(plan.source)} puts pods on the bridge ${wanted}, but their subnet ${networkOf(plan.gateway)} is on ${name}`,
    impact: ['the pods on one of the two bridges, most likely the new ones, get no packets'],
    evidence: [{ source: `link ${name}`, text: `has ${plan.gateway}` }, planEvidence(plan)],
    remedy: {
      text: `Name ${name} as the bridge in the CNI config again. If the change is meant, drain the node and delete ${name}.`,
    },
    explainedBy: [{ check: 'cni.stale-config' }],
  };
}

export const bridgeSubnet = defineCheck({
  id: 'cni.bridge-subnet',
  title: "The pod bridge's address belongs to the node's pod subnet",
  about:
    'A node that is deleted and registered again gets a new pod subnet, while its bridge keeps the old gateway address. ' +
    'The bridge plugin then refuses every pod. So it does when another network used a bridge of the same name before. ' +
    'While pods run, the bridge must also keep their gateway address, and no other bridge may have it.',
  quietOn: [
    'no bridge yet, or one with no pod on it',
    'a second address of the other family',
    'forceAddress, with which the plugin replaces the address itself',
    'networks without a bridge, such as Calico and Cilium',
  ],
  symptoms: ['already has an IP address different from', 'already has a different IP', 'failed to set bridge addr'],
  async run(facts) {
    const { rangeSets, source, bridge: wanted } = await facts.get(addressPlan);
    if (!wanted?.isGateway) return skip("no bridge is the pods' gateway");
    const [{ bridge }, all, pods] = await Promise.all([
      facts.get(networkInUse),
      facts.get(links),
      facts.get(observedPods),
    ]);
    const plans = rangeSets.flat().map(({ gateway, subnet }): Plan => {
      const inUse = pods.some(({ address, port }) => port !== undefined && contains(subnet, address));
      return { gateway: `${gateway}/${prefixOf(subnet)}`, source, inUse };
    });
    const has = ({ addresses }: Link, { gateway }: Plan): boolean => addresses.some(({ cidr }) => cidr === gateway);
    for (const plan of plans) {
      const other = all.find(
        (link) => link.kind === 'bridge' && link.up && link.name !== wanted.name && has(link, plan),
      );
      if (other) return [otherBridge(other, wanted.name, plan)];
    }
    // The bridge plugin creates it with the first pod.
    if (!bridge) return skip('there is no pod bridge yet');
    const problems = families.map(async (family) => {
      const own = plans.filter(({ gateway }) => familyOf(gateway) === family);
      const [plan] = own;
      const stale = wanted.forceAddress
        ? []
        : inTheWay(
            bridge,
            own.map(({ gateway }) => gateway),
          );
      if (plan && stale.length > 0)
        return Promise.all(stale.map((address) => staleAddress(facts, bridge, address, plan)));
      const lost = own.filter((it) => it.inUse && !has(bridge, it));
      // The first pod joins the bridge a moment before the bridge gets its address.
      return lost.length > 0 && (await isRecent(facts)) ? [] : lost.map((it) => lostAddress(bridge, it));
    });
    return (await Promise.all(problems)).flat();
  },
});
