import { contains, familyOf, isAddress, isSingle, networkOf, spanOf } from '../address.ts';
import { defineCheck, skip } from '../check.ts';
import type { Facts } from '../facts.ts';
import type { Evidence, Problem } from '../finding.ts';
import { networks } from '../node/cni/networks.ts';
import { packetModel } from '../node/packet-model.ts';
import { podNetwork } from '../node/pods/network.ts';
import { podRanges } from '../node/pods/ranges.ts';
import { routeTo } from '../packet/route/query.ts';
import { trace } from '../packet/trace/trace.ts';
import { type HostAddress, hostAddresses } from './facts/host-addresses.ts';
import { takenAddresses } from './facts/taken-addresses.ts';

const MAX_JUDGED = 8;

interface Effect {
  /** The node's own packets to it go into the pod network. */
  swallowed: boolean;
  impact: string;
  evidence: Evidence[];
}

async function effectOn(facts: Facts, { role, address, source }: HostAddress): Promise<Effect> {
  const [model, { bridgeName, pods, tunnels, subnets }] = await Promise.all([
    facts.get(packetModel),
    facts.get(podNetwork),
  ]);
  const evidence = [{ source, text: `${role} is ${address}` }];
  const mild = { swallowed: false, evidence };
  if (!isAddress(address))
    return { ...mild, impact: `a pod can get an address that is already in use in ${role}, ${address}` };
  if (role === 'the ClusterIP')
    return { ...mild, impact: `a pod can get the address of a Service, such as ${address}` };

  const route = await routeTo(model, { dst: address });
  const podDevices = [bridgeName, ...pods.map(({ device }) => device), ...tunnels.map(({ link }) => link.name)];
  const intoPods = route.device === undefined ? route.type === 'blackhole' : podDevices.includes(route.device);
  // The pod bridge's own address can be the gateway's, too.
  if (intoPods || (route.type === 'local' && route.route?.hops[0]?.device === bridgeName)) {
    const impact = `${role} ${address} is swallowed: the node routes it into the pod network`;
    return { swallowed: true, impact, evidence: [...evidence, { source: 'route', text: route.text }] };
  }
  if (bridgeName !== undefined && subnets.some((subnet) => contains(subnet, address))) {
    return { swallowed: true, evidence, impact: `${role} ${address} is swallowed: pods look for it on ${bridgeName}` };
  }
  const pod = pods.find((it) => familyOf(it.address) === familyOf(address));
  const packet = pod && { src: pod.address, dst: address, protocol: 'udp', dport: 53, in: pod.device };
  const shown = packet && (await trace(model, packet).catch(() => undefined))?.shown;
  return shown?.fate === 'left' && shown.packet.src === pod?.address
    ? { ...mild, impact: `pods' packets to ${role} ${address} are not masqueraded, so its replies may never come back` }
    : { ...mild, impact: `${role} ${address} is lost as soon as a node is given the pod subnet that holds it` };
}

const MIGRATE =
  'Move the pods to a range that is apart from every network they must reach. That is a migration to ' +
  'plan, as every pod gets a new address. If only a resolver is inside it, use another resolver.';

/** One address of a link, with no network around it, is far easier to move than the pods. */
const isLone = ({ address }: HostAddress): boolean => address.includes('/') && isSingle(address);

export const podOverlap = defineCheck({
  id: 'route.pod-overlap',
  title: "The pod range is apart from the node's networks and the Service range",
  about:
    'An address inside the pod range is taken for a pod: it is routed into the pod network, or packets to it are ' +
    "not masqueraded. This check compares the ranges that pods really use with the node's networks, its gateway, " +
    'its resolvers, the API server, other nodes and the ClusterIPs. It is critical when one of them is already ' +
    'routed into the pod network, and otherwise a warning.',
  quietOn: [
    "AWS, Azure and GKE, whose pods have the cloud network's addresses",
    'macvlan, ipvlan, or a bridge that puts pods on the LAN',
    "the pod network's own links and routes",
    "a Calico pool that gives out no addresses, such as a disabled one over the nodes' network",
    'a podCIDR or --cluster-cidr that the pod network does not follow',
  ],
  symptoms: [
    'plugin/errors: … HINFO: read udp …:53: i/o timeout',
    'plugin/errors: … read udp …:53: read: no route to host',
    'HINFO: unreachable backend',
  ],
  async run(facts) {
    const { cni, cloudAddresses, dataplane } = await facts.get(podNetwork);
    if (cloudAddresses || dataplane === 'direct') return skip("pods have addresses of the node's network by design");
    const [ranges, { addresses, sharesLan }] = await Promise.all([facts.get(podRanges), facts.get(hostAddresses)]);
    if (sharesLan) return skip("the pod bridge is on the node's LAN");
    if (ranges.length === 0) return skip('no pod range is known');
    const known = cni === 'canal' || networks.some(({ name }) => name === cni);

    const taken = await facts.get(takenAddresses);
    // A large cluster has thousands of nodes, and may have as many ranges, so each is parsed once.
    const others = addresses
      .filter(({ address }) => !taken.some(({ cidr }) => networkOf(cidr) === address))
      .map((it) => ({ ...it, ...spanOf(it.address) }));
    const problems = ranges.map(async (range): Promise<Problem[]> => {
      const span = spanOf(range);
      const inside = others.filter(
        ({ first, last, family }) => family === span.family && first <= span.last && span.first <= last,
      );
      const distinct = [...new Set(inside.map(({ address }) => address))]
        .slice(0, MAX_JUDGED)
        .flatMap((address) => inside.find((it) => it.address === address) ?? []);
      const effects = await Promise.all(distinct.map((address) => effectOn(facts, address)));
      const swallowed = distinct.find((_, index) => effects[index]?.swallowed);
      const named = swallowed ?? distinct.find(({ role }) => role === 'the upstream resolver') ?? distinct[0];
      // A network that nodenet does not know may share the node's addresses on purpose.
      if (!named || (!known && !swallowed)) return [];
      return [
        {
          subject: range,
          severity: swallowed ? 'critical' : 'warning',
          summary: `The pod range ${range} ${swallowed ? 'swallows' : 'overlaps'} ${named.role}, ${named.address}`,
          impact: effects.map(({ impact }) => impact),
          evidence: [
            { source: `pod network${cni === undefined ? '' : ` (${cni})`}`, text: range },
            ...effects.flatMap(({ evidence }) => evidence),
          ],
          remedy: {
            text: distinct.every(isLone)
              ? `Remove ${distinct.map(({ address }) => address).join(' and ')} from the node, or use an address outside the pod range for that purpose.`
              : MIGRATE,
          },
        },
      ];
    });
    return (await Promise.all(problems)).flat();
  },
});
