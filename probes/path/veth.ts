// A packet's passage between a pod and its node.
import { familyOf } from '../address.ts';
import type { Link } from '../host/net/links.ts';
import type { Packet } from '../packet/packet.ts';
import { routeTo } from '../packet/route/query.ts';
import type { Branch } from '../packet/trace/branch.ts';
import { sh } from '../shell.ts';
import { addressFault, cutOff, hairpinFault, linkFault, RECREATE } from './attachment.ts';
import { fixedNeighbour, staleNeighbour } from './neighbours.ts';
import { holds, linkNamed, type Pod, podLabel, type Site } from './space.ts';
import { sysctlFault } from './verdicts.ts';
import {
  carried,
  type Fault,
  type NamedSite,
  narrowed,
  nextHopOf,
  type Passage,
  type Stop,
  stopOf,
  unseeing,
  type Way,
} from './way.ts';

/** Returns what keeps every packet of this address from the pod, and where it is. */
export async function detachment(way: Way, node: NamedSite, pod: Pod, address: string): Promise<Passage | undefined> {
  const onNode = await linkFault(node, pod);
  if (onNode) return { way, fault: onNode, at: pod.link?.up === false ? { node, pod } : { node } };
  const fault = addressFault(pod, address);
  return fault && { way, fault, at: { node, pod } };
}

/** The bridge has a port that leads to no known pod, so something unseen may answer there. */
export function hasOtherPorts({ space, pods }: Site, bridge: Link): boolean {
  const claimed = new Set(pods.map(({ vethName }) => vethName));
  return space.links.some(({ name, master }) => master === bridge.name && !claimed.has(name));
}

/** Whether the node answers when a pod asks who has `address`. Calico's gateway exists only as such an answer. */
async function answersFor({ space }: Site, link: Link, address: string): Promise<boolean> {
  if (familyOf(address) === 'ipv6') return holds(link, address);
  if (space.links.some((it) => holds(it, address))) return true;
  const switches = [link.name, 'all'].map((name) => space.model.sysctl(`net/ipv4/conf/${name}/proxy_arp`));
  if ((await Promise.all(switches)).every((value) => value === '0')) return false;
  const { type, device } = await routeTo(space.model, { dst: address, in: link.name });
  return type === 'unicast' && device !== link.name;
}

/** The kernel answers for an address that it does not have only on a link from which it forwards. */
async function mutedProxyArp(node: NamedSite, { name }: Link, gateway: string): Promise<Fault | undefined> {
  const [own, all] = [`net/ipv4/conf/${name}/forwarding`, 'net/ipv4/ip_forward'];
  const { model, links } = node.space;
  if (links.some((it) => holds(it, gateway)) || (await model.sysctl(own)) !== '0') return undefined;
  const path = (await model.sysctl(all)) === '0' ? all : own;
  const why = `packets that arrive on ${name} are not forwarded`;
  return sysctlFault(stopOf(node), { kind: 'sysctl', path, value: '0', needed: '1', why });
}

async function silentGateway({ space }: Site, pod: Pod, link: Link, gateway: string): Promise<Fault> {
  const why = `nothing on ${link.name} answers for its gateway ${gateway}`;
  const fault = cutOff(pod, 'neighbour', why, `the node does not have ${gateway}, and does not answer for it`, {
    text: `Compare the pod's routes with the addresses of ${link.name}. ${RECREATE}`,
  });
  if (!gateway.startsWith('169.254.')) return { ...fault, explainedBy: [{ check: 'cni.bridge-subnet' }] };
  const key = `net/ipv4/conf/${link.name}/proxy_arp`;
  if ((await space.model.sysctl(key)) !== '0')
    return {
      ...fault,
      remedy: { text: `The node answers for ${gateway} only while it has a default route. Bring that back.` },
    };
  const [commands, undo] = [1, 0].map((value) => [sh`sysctl -w ${`${key}=${value}`}`]);
  const text = 'Turn proxy ARP on again, and find the sysctl.d file or program that turned it off.';
  return { ...fault, remedy: { text, commands, undo } };
}

/** The packet as the node gets it from a pod. */
export function arrivalFrom({ veth, bridge }: Pod, packet: Packet): Packet {
  return { ...carried(packet), in: veth?.master ?? veth?.name ?? bridge, inPort: veth?.master && veth.name };
}

/** `veth` is the node's end of the link by which the branch leaves the pod. */
export async function outOfPod(way: Way, stop: Stop & { pod: Pod }, veth: Link, branch: Branch): Promise<Passage> {
  const { node, pod, space } = stop;
  const { packet } = branch;
  const [device = '', next] = [packet.out, nextHopOf(branch)];
  const bridge = linkNamed(node.space, veth.master);
  const isForNode = await answersFor(node, bridge ?? veth, next);
  const mate = bridge && !isForNode ? node.podAt(next) : undefined;
  const ports = node.space.links.filter(({ master }) => bridge && master === bridge.name);
  const owners = mate
    ? [(await node.open(mate)).link ?? []].flat()
    : isForNode || !bridge
      ? [bridge ?? veth, ...ports]
      : [];
  const stale = await staleNeighbour(stop, device, next, owners);
  if (stale) return { way, fault: stale, at: stop };

  const fixed = await fixedNeighbour(space, device, next);
  const toNode = isForNode || (fixed !== undefined && [bridge ?? veth, ...ports].some(({ mac }) => mac === fixed.mac));
  if (!toNode && (!bridge || next !== packet.dst)) {
    if (!bridge || !(mate ?? hasOtherPorts(node, bridge)))
      return { way, fault: await silentGateway(node, pod, bridge ?? veth, next), at: stop };
    return { way: unseeing(way, `the gateway ${next} of pod ${podLabel(pod)}, which is not the node`), beyond: 'lost' };
  }
  const asked = isForNode && !fixed ? (bridge ?? veth) : undefined;
  const muted = asked && (await mutedProxyArp(node, asked, next));
  if (muted) return { way, fault: muted, at: { node } };
  // In IPv6 the node answers a pod that asks for its gateway by way of its own neighbour entry for that pod.
  const misheard =
    asked &&
    pod.link &&
    familyOf(next) === 'ipv6' &&
    (await staleNeighbour(stopOf(node), asked.name, packet.src, [pod.link]));
  if (misheard) return { way, fault: misheard, at: { node } };
  return {
    way: narrowed(way, { kind: 'wire', mtu: veth.mtu, link: veth.name, at: { node } }),
    into: stopOf(node),
    packet: { ...arrivalFrom(pod, packet), direct: bridge && !toNode },
  };
}

function isolationFault(pod: Pod, { name }: Link): Fault {
  return {
    ...{ kind: 'link', check: 'pod.cut-off', subject: podLabel(pod) },
    summary: `The bridge passes nothing between two isolated ports, and ${name} of pod ${podLabel(pod)} is one`,
    evidence: [{ source: name, text: 'isolated on' }],
    remedy: { text: 'Look at "portIsolation" in the CNI config. It is set to keep pods on one bridge apart.' },
  };
}

/** The branch leaves the node by the pod's veth, or by its bridge. */
export async function intoPod(before: Way, node: NamedSite, pod: Pod, branch: Branch): Promise<Passage> {
  const { sent, packet, steps } = branch;
  const { veth, link, inside } = pod;
  const isBridged = steps.some(({ stage }) => stage === 'bridge');
  const from = isBridged ? linkNamed(node.space, sent.inPort) : undefined;
  const isolated = veth?.port?.isolated && from?.port?.isolated ? isolationFault(pod, veth) : undefined;
  // The sender has addressed a frame that the bridge only passes on.
  const isAddressedHere = !isBridged || sent.dst !== packet.dst;
  const turnsBack = from !== undefined && from.name === veth?.name;
  const way =
    turnsBack && from.port?.hairpin !== true && !hairpinFault(node, pod)
      ? unseeing(before, `whether ${packet.out ?? ''} sends the packet back out of ${from.name} without hairpin mode`)
      : before;
  const fault =
    (turnsBack ? hairpinFault(node, pod) : isolated) ??
    (link && isAddressedHere ? await staleNeighbour(stopOf(node), packet.out ?? '', packet.dst, [link]) : undefined);
  if (fault) return { way, fault, at: { node } };
  if (!inside || !link || !veth) {
    const why = pod.closed ?? 'its link to the node was not found';
    return { way: unseeing(way, `the inside of pod ${podLabel(pod)}: ${why}`), beyond: 'answers' };
  }
  return {
    way: narrowed(
      way,
      { kind: 'wire', mtu: veth.mtu, link: veth.name, at: { node } },
      { kind: 'wire', mtu: link.mtu, link: link.name, at: { node, pod } },
    ),
    into: { node, pod, space: inside },
    packet: { ...carried(packet), in: link.name },
  };
}
