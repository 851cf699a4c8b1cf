// Where a connection's first packet can first be seen.
import { serviceProxy } from '../node/services/proxy.ts';
import type { Packet } from '../packet/packet.ts';
import { routeTo } from '../packet/route/query.ts';
import { EPHEMERAL_PORT } from '../packet/trace/trace.ts';
import type { Source } from './connection.ts';
import { carrierOf, skipAhead } from './leave.ts';
import { arrivalAt, holderOf, homeOf, intoNode } from './network.ts';
import { linkNamed, podLabel } from './space.ts';
import { arrivalFrom, detachment } from './veth.ts';
import { type NamedSite, type Passage, stopOf, unseeing, type Way } from './way.ts';

/** A pod's packet comes by the tunnel, if that is how the node answers it. */
async function fromElsewhere(way: Way, named: NamedSite | undefined, packet: Packet): Promise<Passage> {
  const node = named ?? homeOf(way.nodes, packet.dst) ?? holderOf(way.nodes, packet.dst);
  if (!node) return { way: unseeing(way, `where ${packet.dst} is`), beyond: 'lost' };
  const carrier = carrierOf(node);
  if (carrier && node.podAt(packet.dst))
    return skipAhead(way, `the way through node ${node.name}, because ${carrier} carries it`, { packet });
  const back = linkNamed(node.space, (await routeTo(node.space.model, { dst: packet.src })).device);
  const isTunnelled = node.network?.tunnels.some(({ link }) => link.name === back?.name);
  return intoNode(way, node, isTunnelled ? back : await arrivalAt(node, packet), packet);
}

async function fromPod(way: Way, node: NamedSite, from: Source & { kind: 'pod' }, packet: Packet): Promise<Passage> {
  const known = node.podAt(from.address) ?? {
    addresses: [from.address],
    settled: true,
    bridge: node.network?.bridgeName,
  };
  const isNamed = known.name !== undefined || from.name === undefined;
  // A pod that is known here is opened as it is, so that each connection finds the same reading of it.
  const opened = await node.open(
    known.netns !== undefined || from.netns === undefined ? known : { ...known, netns: from.netns },
  );
  const pod = isNamed ? opened : { ...opened, name: from.name };
  if (pod.inside) return { way, into: { node, pod, space: pod.inside }, packet };
  const next = unseeing(way, `the inside of pod ${podLabel(pod)}: ${pod.closed ?? ''}`);
  // A call to the pod's own address never leaves the pod.
  if (pod.addresses.includes(packet.dst)) return { way: next, beyond: 'lost' };
  const detached = await detachment(way, node, pod, from.address);
  if (detached) return detached;
  const [carrier, arrival] = [carrierOf(node), arrivalFrom(pod, packet)];
  if (!carrier && linkNamed(node.space, arrival.in)) return { way: next, into: stopOf(node), packet: arrival };
  return skipAhead(next, `the way through node ${node.name}${carrier && `, because ${carrier} carries it`}`, {
    packet,
  });
}

export async function start(way: Way): Promise<Passage> {
  const { nodes, connection } = way;
  const { from, to, protocol, sport = EPHEMERAL_PORT } = connection;
  const named = nodes.find(({ name }) => name === from.node);
  const node = from.kind === 'pod' && from.node === undefined ? homeOf(nodes, from.address) : named;
  const chosen =
    node && from.address === undefined ? (await routeTo(node.space.model, { dst: to.address })).src : undefined;
  const packet = { src: from.address ?? chosen ?? to.address, dst: to.address, protocol, sport, dport: to.port };
  if (from.kind === 'outside')
    return fromElsewhere(unseeing(way, `the network from ${from.address}`, false), node, packet);
  if (!node) {
    const next = unseeing(way, from.node === undefined ? `the node of ${packet.src}` : `node ${from.node}`);
    return from.address === undefined || to.service
      ? { way: next, beyond: 'lost' }
      : fromElsewhere(next, undefined, packet);
  }
  const proxy = to.service ? await node.facts.ifKnown(serviceProxy) : undefined;
  if (proxy?.kind === 'replacement' && !(from.kind === 'pod' && carrierOf(node)))
    return { way: unseeing(way, `what ${proxy.name} does with the Service's address`), beyond: 'lost' };
  // A pod in the host's network has the node's own address.
  return from.kind === 'pod' && !holderOf([node], from.address)
    ? fromPod(way, node, from, packet)
    : { way, into: stopOf(node), packet };
}
