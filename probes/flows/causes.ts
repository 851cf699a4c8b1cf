import { addressOf, contains } from '../address.ts';
import type { Link } from '../host/net/links.ts';
import type { PodNetwork } from '../node/pods/network.ts';
import { isCalicoRoute } from '../node/pods/remotes.ts';
import { isProxyVerdict } from '../node/services/refusals.ts';
import { serviceAddresses } from '../packet/ipvs.ts';
import { routeText } from '../packet/route/text.ts';
import { chainLabel } from '../packet/rule.ts';
import { isIpvsRefusal } from '../packet/trace/balancer.ts';
import { type Branch, describe } from '../packet/trace/branch.ts';
import { isPublic } from './expected.ts';
import type { Flow, FlowCause, Topology } from './flow.ts';

const DNAT_PRIORITY = -100;

export function causeOfVerdict({ decidedBy, packet }: Branch): FlowCause {
  const found = { ...describe(decidedBy), destination: packet.dst, device: packet.out };
  switch (decidedBy.kind) {
    case 'rule':
      return {
        ...found,
        kind: isProxyVerdict(decidedBy.rule) ? 'proxy' : 'rule',
        rule: decidedBy.rule,
        subject: `${chainLabel(decidedBy.rule)}: ${found.text}`,
      };
    case 'policy':
      return { ...found, kind: 'policy', subject: found.source };
    case 'sysctl':
      return { ...found, kind: 'sysctl', subject: found.source, sysctl: decidedBy.path };
    case 'route':
    case 'kernel':
      return { ...found, kind: isIpvsRefusal(decidedBy) ? 'proxy' : 'route', subject: found.text };
  }
}

/** Whether the packet passed the place where its ClusterIP should have been translated, and was not. */
function isUntranslated({ to }: Flow, { rewrites, verdict, fate, base, virtual }: Branch): boolean {
  if (to.service === undefined || to.service === 'opaque' || virtual || rewrites.some(({ kind }) => kind === 'dnat'))
    return false;
  if (to.service === 'ipvs') return verdict === 'accept' || base?.hook === 'forward';
  if (verdict === 'accept') return fate === 'left';
  if (to.service === 'missing') return true;
  return base !== undefined && (['forward', 'postrouting'].includes(base.hook) || base.priority > DNAT_PRIORITY);
}

/**
 * Whether IPVS has passed a request on with a source that does not bring the reply back to this node. The node's own
 * requests start with the Service's address as their source, and those from another machine with that machine's.
 */
export function keepsFarSource(links: Link[], isPodHere: (address: string) => boolean, branch: Branch): boolean {
  const { virtual, fate, sent, packet } = branch;
  if (!virtual || fate !== 'left' || packet.src !== sent.src || isPodHere(packet.dst)) return false;
  return sent.in === undefined ? serviceAddresses(links).has(packet.src) : !isPodHere(packet.src);
}

/** GKE's intranode visibility sends all that did not come from the uplink out by it, and the cloud's network returns it. */
export function isSentRound({ routingRule, packet }: Pick<Branch, 'routingRule' | 'packet'>): boolean {
  return routingRule?.not === true && routingRule.iif !== undefined && routingRule.iif === packet.out;
}

/** A pod whose veth is down or off its bridge. No route would help it. */
function isDetached(links: Link[], { network }: Topology, address: string): boolean {
  const pod = network.pods.find((it) => it.address === address && it.observed);
  const veth = links.find(({ name, kind }) => kind === 'veth' && name === (pod?.port ?? pod?.device));
  if (!veth) return false;
  const belongs = network.bridgeName !== undefined && network.subnets.some((subnet) => contains(subnet, address));
  return !veth.carrier || (belongs && veth.master === undefined);
}

/** What the pod network is meant to do with a packet that leaves, and does not. */
function unmet(
  { expected, network, remoteOf }: Topology,
  flow: Flow,
  { sent, packet, fate }: Branch,
): FlowCause | undefined {
  const { src, dst: destination, out: device } = packet;
  if (fate !== 'left' || !expected) return undefined;
  const subnet = expected.unrouted(destination);
  const found = { destination, device };
  if (subnet !== undefined)
    return { ...found, kind: 'unrouted', subject: subnet, source: 'route', text: `no route of its own to ${subnet}` };
  const isEgress =
    flow.to.anywhere === true || (flow.kind === 'own' && isPublic(destination) && !remoteOf(destination));
  if (!isEgress || src !== sent.src || !network.pods.some(({ address }) => address === src)) return undefined;
  const text = `the packet leaves with the pod's own address ${src}`;
  return expected.masquerades(src)
    ? { ...found, kind: 'masquerade', subject: 'masquerade', source: 'NAT', text }
    : undefined;
}

/**
 * Whether the node asks for the destination on the pods' bridge, or on one of its ports, where nothing can have that
 * address. A gateway there may be a pod that routes, such as a VPN's.
 */
export function isAskedAmongPods(links: Link[], network: PodNetwork, branch: Branch): boolean {
  const { bridge, pods, subnets } = network;
  const { dst, out } = branch.packet;
  if (!bridge || !branch.route || (out !== bridge.name && !pods.some(({ port }) => port === out))) return false;
  if (goesByGateway(links, branch)) return false;
  if (out !== bridge.name) return true;
  const isOnBridge =
    [...subnets, ...bridge.addresses.map(({ cidr }) => cidr)].some((range) => contains(range, dst)) ||
    pods.some(({ address }) => address === dst);
  return !isOnBridge && links.every(({ master, kind }) => master !== bridge.name || kind === 'veth');
}

/** Whether the packet is handed to another machine than its destination. The node's own address as a gateway means none. */
export function goesByGateway(links: Link[], { packet, route }: Branch): boolean {
  const isOwn = (address: string): boolean =>
    links.some(({ addresses }) => addresses.some(({ cidr }) => addressOf(cidr) === address));
  return route?.hops.some(({ gateway }) => gateway !== undefined && gateway !== packet.dst && !isOwn(gateway)) ?? false;
}

function leadsAstray(links: Link[], { network, remoteOf }: Topology, branch: Branch): boolean {
  const { packet, fate, route } = branch;
  const { dst, out } = packet;
  if (fate !== 'left' || isSentRound(branch)) return false;
  const pod = network.pods.find(({ address }) => address === dst);
  if (pod) return (out !== pod.device && out !== pod.port) || goesByGateway(links, branch);
  if (isAskedAmongPods(links, network, branch)) return true;
  // Calico lends addresses from one node's block to another, and routes each of them by itself.
  const remote = route && isCalicoRoute(route) ? undefined : remoteOf(dst);
  // Calico keeps the routes of its WireGuard link in a table of their own, ahead of the usual ones.
  if (remote?.device !== undefined && route?.dst !== remote.subnet) {
    return out !== remote.device && !network.tunnels.some(({ link }) => link.name === out);
  }
  const isEmptyPodBridge = out === network.bridgeName && network.subnets.some((subnet) => contains(subnet, dst));
  return !isEmptyPodBridge && links.some(({ name, carrier }) => name === out && !carrier);
}

/** Returns why this branch of a flow's request or reply does not arrive, or `undefined` if it does. */
export function causeOf(
  links: Link[],
  topology: Topology,
  flow: Flow,
  leg: 'request' | 'reply',
  branch: Branch,
): FlowCause | undefined {
  const { dst: destination, out: device } = branch.packet;
  const decided = branch.verdict === 'accept' ? undefined : causeOfVerdict(branch);
  if (leg === 'request' && decided?.kind !== 'proxy' && isUntranslated(flow, branch)) {
    const text = `no rule translates ${destination} to an endpoint`;
    return { kind: 'untranslated', subject: destination, source: 'Service rules', text, destination, device };
  }
  const isPodHere = (address: string): boolean => topology.network.pods.some((pod) => pod.address === address);
  if (leg === 'request' && flow.to.service === 'ipvs' && keepsFarSource(links, isPodHere, branch)) {
    const text = `the packet leaves for ${destination} with the source ${branch.packet.src}`;
    return { kind: 'ipvs-source', subject: 'masquerade', source: 'NAT', text, destination, device };
  }
  const astray = !decided && leadsAstray(links, topology, branch);
  if ((astray || decided?.kind === 'route') && isDetached(links, topology, destination)) {
    const text = `the link of the pod at ${destination} is down or off its bridge`;
    return { kind: 'detached', subject: destination, source: 'link', text, destination, device };
  }
  if (!astray) return decided ?? unmet(topology, flow, branch);
  const text = branch.route ? routeText(branch.route) : `${destination} dev ${device ?? 'unknown'}`;
  return { kind: 'wrong-interface', subject: text, source: 'route', text, destination, device };
}
