import { canonical, type Family, familyOf, isAddress } from '../../address.ts';
import { ANY_PORT } from '../../flows/flow.ts';
import { outsideAddress } from '../../flows/surroundings.ts';
import { networks } from '../../node/cni/networks.ts';
import { kubeletSettings } from '../../node/kubelet/settings.ts';
import type { Packet } from '../../packet/packet.ts';
import { routeTo } from '../../packet/route/query.ts';
import { trace, traceReply } from '../../packet/trace/trace.ts';
import { addressFault, linkFault } from '../../path/attachment.ts';
import { staleNeighbour } from '../../path/neighbours.ts';
import type { Pod } from '../../path/space.ts';
import { routeFault, verdictFault } from '../../path/verdicts.ts';
import { outOfPod } from '../../path/veth.ts';
import { type Fault, type NamedSite, newWay, type Stop, stopOf } from '../../path/way.ts';

/** A plugin that is not known may carry a pod's packets in a way that no route or neighbour shows. */
function usesRoutes({ network }: NamedSite): boolean {
  const isKnown = [undefined, 'canal', ...networks.map(({ name }) => name)].includes(network?.cni);
  return isKnown && network?.dataplane === 'netfilter';
}

/** A routed pod needs a route of its own on the node. */
async function wayIn(node: NamedSite, { veth, addresses, bridge }: Pod): Promise<Fault | undefined> {
  // A pod with an AWS security group of its own is reached by way of the cloud's network.
  const isRouted = veth && !veth.master && bridge === undefined && !veth.name.startsWith('vlan');
  if (!isRouted || !usesRoutes(node)) return undefined;
  for (const dst of addresses) {
    const { device, text } = await routeTo(node.space.model, { dst });
    const evidence = { source: 'route', text: `${dst} goes by "${text}"` };
    if (device !== veth.name)
      return routeFault(node, { src: dst, dst, protocol: 'tcp' }, evidence, { behind: veth.name, astray: device });
  }
  return undefined;
}

/** The node must address its frames for a pod to the pod's own MAC address. */
async function wrongMac(node: NamedSite, { veth, link, addresses }: Pod): Promise<Fault | undefined> {
  if (!veth || !link || !usesRoutes(node)) return undefined;
  const faults = addresses.map((address) => staleNeighbour(stopOf(node), veth.master ?? veth.name, address, [link]));
  return (await Promise.all(faults)).find(Boolean);
}

/** Returns what is certain to stop this packet or its reply between the pod and the node. */
async function stopped(stop: Stop & { pod: Pod }, to: Omit<Packet, 'src'>, own: string): Promise<Fault | undefined> {
  const { node, pod, space } = stop;
  const way = newWay([node], {
    from: { kind: 'pod', address: own },
    to: { address: to.dst, port: 0 },
    protocol: 'tcp',
  });
  const { src = own } = await routeTo(space.model, to);
  const { verdict, shown } = await trace(space.model, { ...to, src });
  if (verdict === 'drop' || verdict === 'reject') return verdictFault(way, stop, shown);
  if (verdict !== 'accept' || !pod.veth || shown.packet.out !== pod.link?.name) return undefined;
  const passage = usesRoutes(node) ? await outOfPod(way, stop, pod.veth, shown) : undefined;
  if (passage && 'fault' in passage) return passage.fault;
  const reply = await traceReply(space.model, shown);
  const isLost = reply.verdict === 'drop' || reply.verdict === 'reject';
  return isLost ? verdictFault({ ...way, direction: 'reply' }, stop, reply.shown) : undefined;
}

async function dnsAddress({ facts }: NamedSite, family: Family): Promise<string | undefined> {
  const named = (await facts.ifKnown(kubeletSettings))?.clusterDns.value ?? [];
  return named
    .filter(isAddress)
    .map(canonical)
    .find((address) => familyOf(address) === family);
}

/**
 * A pod may limit itself on purpose, as one with a VPN's kill switch does. So it is cut off only if it reaches neither
 * the cluster DNS nor the outside and, where its own rules are the cause, not its node either.
 */
async function wayOut(node: NamedSite, pod: Pod): Promise<Fault | undefined> {
  const {
    inside: space,
    addresses: [own],
  } = pod;
  if (!space || own === undefined) return undefined;
  const [stop, family] = [{ node, pod, space }, familyOf(own)];
  const outside = { dst: outsideAddress(family), protocol: 'tcp', dport: 443 };
  const fault = await stopped(stop, outside, own);
  const dns = await dnsAddress(node, family);
  const toDns = fault && (await stopped(stop, { dst: dns ?? outside.dst, protocol: 'udp', dport: 53 }, own));
  if (toDns?.kind !== 'rule') return toDns;
  const { src: dst } = await routeTo(node.space.model, { dst: own });
  const toNode = dst === undefined || (await stopped(stop, { dst, protocol: 'tcp', dport: ANY_PORT }, own));
  // Opening the one flow that was traced would not bring the pod back.
  return toNode ? { ...toDns, refine: undefined } : undefined;
}

/** Returns what cuts the pod off. It looks inside only if the pod has been opened. */
export async function examine(node: NamedSite, pod: Pod): Promise<Fault | undefined> {
  return (
    (await linkFault(node, pod)) ??
    addressFault(pod) ??
    (await wayIn(node, pod)) ??
    (await wrongMac(node, pod)) ??
    wayOut(node, pod)
  );
}
