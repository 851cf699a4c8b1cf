// Many networks leave routing or NAT to the machines around them. So a missing route or masquerade rule is a fault only
// where something on the node shows that it is meant to be there.
import ipaddr from 'ipaddr.js';
import { addressOf, contains, familyOf } from '../address.ts';
import { recordedOr } from '../errors.ts';
import { defineFact, type Facts } from '../facts.ts';
import type { Evidence } from '../finding.ts';
import type { ApiNode } from '../host/api/objects.ts';
import { graces, isRecent, isWithin } from '../node/age.ts';
import { clock, hostProcesses } from '../node/basics.ts';
import { ownNode } from '../node/cluster.ts';
import { configInUse } from '../node/cni/config-in-use.ts';
import { subnetEnv } from '../node/cni/subnet-env.ts';
import { packetModel } from '../node/packet-model.ts';
import { podNetwork, type RemoteSubnet } from '../node/pods/network.ts';
import { otherNodes } from '../node/pods/remotes.ts';
import { tunnelLinks } from '../node/pods/tunnels.ts';
import { routeTo } from '../packet/route/query.ts';
import type { Topology } from './flow.ts';

const CONFIRMATIONS = 3;
const ROUTING_BACKENDS = ['vxlan', 'host-gw', 'wireguard', 'ipip', 'udp'];

/** The ranges for documentation count, because they stand for the internet. */
export function isPublic(address: string): boolean {
  return ['unicast', 'reserved'].includes(ipaddr.process(addressOf(address)).range());
}

/** Whether kube-router runs here with all of these flags left on. */
async function kubeRouterDoes(facts: Facts, ...names: string[]): Promise<boolean> {
  const router = (await facts.get(hostProcesses)).find(({ program }) => program === 'kube-router');
  if ((await facts.get(podNetwork)).cni !== 'kube-router') return false;
  return !router?.flags.some(([name, value]) => ['run-router', ...names].includes(name) && value === 'false');
}

/** What shows that this node needs a route of its own to each peer's pods. */
export const peerRouting = defineFact(async (_, facts): Promise<Evidence | undefined> => {
  const { cni = '', cloudAddresses, dataplane, remotes, tunnels } = await facts.get(podNetwork);
  if (cloudAddresses || dataplane !== 'netfilter') return undefined;
  const source = 'pod network';
  const routed = remotes.find(({ observed }) => observed);
  if (routed) return { source, text: `other nodes' pods have a route of their own here, such as ${routed.subnet}` };
  if (tunnels[0]) return { source, text: `${tunnels[0].link.name} carries pods' packets to other nodes` };
  // Felix makes this link only for a pool whose routes it writes itself, through the link or beside it.
  const idle = (await facts.get(tunnelLinks)).find(
    ({ known }) => known?.kind === 'vxlan' && known.of.includes('calico'),
  );
  if (cni === 'calico' && idle)
    return { source, text: `Calico has ${idle.tunnel.link.name}, so it routes other nodes' pods itself` };
  const backend = (await facts.ifKnown(ownNode))?.annotations['flannel.alpha.coreos.com/backend-type'] ?? 'vxlan';
  const routes =
    cni === 'kindnet' ||
    (['flannel', 'canal'].includes(cni) && ROUTING_BACKENDS.includes(backend)) ||
    (await kubeRouterDoes(facts, 'nodes-full-mesh'));
  return routes ? { source, text: `${cni} gives each node a route to every other node's pods` } : undefined;
});

export interface Unrouted {
  /** Each was confirmed on a fresh reading of its Node. */
  peers: RemoteSubnet[];
  /** How many more seem to lack a route. */
  more: number;
}

/** The Ready peers to whose pods this node should have a route, and has none. It needs the API server. */
export const unroutedPeers = defineFact(async (host, facts): Promise<Unrouted> => {
  const { remotes, tunnels } = await facts.get(podNetwork);
  const named = remotes.filter(({ observed }) => !observed);
  if (named.length === 0 || !(await facts.get(peerRouting)) || (await isRecent(facts))) return { peers: [], more: 0 };
  const [model, { now }, nodes] = await Promise.all([facts.get(packetModel), facts.get(clock), otherNodes(facts)]);
  const byName = new Map(nodes.map((node) => [node.name, node]));
  const isDue = (node: ApiNode | undefined, subnet: string): boolean =>
    node?.ready === true &&
    node.podCidrs.includes(subnet) &&
    !isWithin(graces.joiningPeer, now, node.readyChangedAt ?? node.createdAt ?? 0);

  const suspects: RemoteSubnet[] = [];
  for (const peer of named.filter(({ nodeName = '', subnet }) => isDue(byName.get(nodeName), subnet))) {
    const [toPods, toNode] = await Promise.all(
      [peer.subnet, peer.node ?? peer.subnet].map((it) => routeTo(model, { dst: addressOf(it) })),
    );
    // A wider route may lead there on purpose. With no tunnel, the routers carry the pods of a peer behind them.
    const isLeftToDefault = toPods?.route === undefined || toPods.route.dst.endsWith('/0');
    const isNear = toNode?.type === 'unicast' && toNode.gateway === undefined;
    if (isLeftToDefault && (isNear || tunnels.length > 0)) suspects.push(peer);
  }
  // The page of nodes can be an hour old, and a node that was removed has rightly lost its route.
  const confirmed = suspects.slice(0, CONFIRMATIONS).map(async (peer) => {
    const { nodeName = '', subnet } = peer;
    return isDue(await recordedOr(host.apiNode(nodeName), byName.get(nodeName)), subnet) ? [peer] : [];
  });
  const peers = (await Promise.all(confirmed)).flat();
  return { peers, more: peers.length > 0 ? Math.max(0, suspects.length - CONFIRMATIONS) : 0 };
});

/** The setting that says that pods' packets to the outside get the node's address. */
export const masquerading = defineFact(async (_, facts): Promise<Evidence | undefined> => {
  const { cloudAddresses, dataplane } = await facts.get(podNetwork);
  if (cloudAddresses || dataplane !== 'netfilter') return undefined;
  const [env, config] = await Promise.all([facts.ifKnown(subnetEnv), facts.ifKnown(configInUse)]);
  if (env?.ipMasq) return { source: env.path, text: 'FLANNEL_IPMASQ=true' };
  if (config && (config.plugin.flannel?.delegate ?? config.plugin).ipMasq)
    return { source: config.path, text: '"ipMasq": true' };
  const text = 'kube-router masquerades unless --enable-pod-egress is false';
  return (await kubeRouterDoes(facts, 'enable-pod-egress')) ? { source: 'pod network', text } : undefined;
});

/** It only adds knowledge, so what cannot be read expects nothing. */
export async function expectations(facts: Facts): Promise<Topology['expected']> {
  const [unrouted, masquerade] = await Promise.all([facts.ifKnown(unroutedPeers), facts.ifKnown(masquerading)]);
  return {
    unrouted: (address) => unrouted?.peers.find(({ subnet }) => contains(subnet, address))?.subnet,
    // flannel's setting does not cover IPv6 under k3s.
    masquerades: (address) => masquerade !== undefined && familyOf(address) === 'ipv4',
  };
}
