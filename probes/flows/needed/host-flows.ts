import { addressAt, contains, familyOf } from '../../address.ts';
import type { Facts } from '../../facts.ts';
import type { Host } from '../../host/host.ts';
import { listeners, neighbours, processes } from '../../node/basics.ts';
import { nodePage, ownPods } from '../../node/cluster.ts';
import { distribution } from '../../node/installation.ts';
import { kubeletSettings } from '../../node/kubelet/settings.ts';
import { podNetwork } from '../../node/pods/network.ts';
import type { End, Flow, FlowKind } from '../flow.ts';
import { outsideAddress, type Surroundings } from '../surroundings.ts';

const MAX_CALLERS = 5;
const MAX_PEERS = 3;
const BGP_PORT = 179;
const TYPHA_PORT = 5473;
const AGENT_PORT = 20260;

/** Their control planes call the kubelet through konnectivity, whose agents need not run on every node. */
const withKonnectivity = ['gke', 'k0s'];

/** Returns an address for a caller that is not known: a neighbour of the node, or any address in its network. */
export async function assumedMachine(facts: Facts, { lan, local, family }: Surroundings): Promise<string> {
  const known = ((await facts.ifKnown(neighbours)) ?? []).map(({ address }) => address).sort();
  const beside = [...known, addressAt(lan, 1), addressAt(lan, 2)].find((it) => contains(lan, it) && !local.has(it));
  return beside ?? outsideAddress(family);
}

/** The pod with this label, if it runs here. One on the host's network calls from the node's own address. */
async function podLabelled(facts: Facts, around: Surroundings, label: string): Promise<End | undefined> {
  const pod = (await facts.ifKnown(ownPods))?.find(
    ({ labels, phase }) => phase === 'Running' && Object.values(labels).includes(label),
  );
  const end = pod?.hostNetwork ? around.node : around.pods.find(({ address }) => pod?.ips.includes(address));
  return end && { ...end, name: label };
}

async function usesKonnectivity(facts: Facts): Promise<boolean> {
  if (withKonnectivity.includes((await facts.get(distribution)).name)) return true;
  // AKS has no files of its own, but its API servers have a domain of their own.
  return /\.azmk8s\.io(:|\/|$)/.test((await facts.get(kubeletSettings)).server ?? '');
}

async function kubeletCallers(host: Host, facts: Facts, around: Surroundings, port: number): Promise<End[]> {
  const agent = (await facts.get(processes)).find(({ program }) => program === 'proxy-agent');
  const tunnel =
    (await podLabelled(facts, around, 'konnectivity-agent')) ??
    (agent && (agent.hostNetwork ? around.node : around.pods[0]));
  if (tunnel) return [{ ...tunnel, name: 'konnectivity-agent' }];

  // Only netfilter's routes tell where a remote pod's packets come in.
  const remotePods = (await facts.get(podNetwork)).dataplane === 'netfilter' ? around.remotePods : [];
  const [elsewhere] = (await usesKonnectivity(facts))
    ? [...remotePods, ...(await somePeers(around, around.peers))]
    : [];
  if (elsewhere) return [{ ...elsewhere, name: 'konnectivity-agent on another node', observed: false }];

  const at = (addresses: string[], observed: boolean): Promise<End[]> =>
    Promise.all(
      [...new Set(addresses)].slice(0, MAX_CALLERS).map((it) => around.locate('control plane', it, observed)),
    );
  const servers = around.apiServers.map(({ address }) => address);
  if (around.apiServers.some(({ observed }) => observed)) return at(servers, true);
  const connected = (await host.connections(port))
    .filter(({ localPort, remote }) => localPort === port && contains(around.lan, remote) && !around.local.has(remote))
    .map(({ remote }) => remote);
  if (connected.length > 0) return at(connected.sort(), true);
  return at(servers, false);
}

/** The control plane calls the kubelet in one family only: `around` is that one. */
export async function kubeletFlows(host: Host, facts: Facts, around: Surroundings): Promise<Flow[]> {
  const { value: port } = (await facts.get(kubeletSettings)).port;
  const toKubelet = (kind: FlowKind, from: End, to = around.node): Flow => ({
    kind,
    from,
    to: { ...to, name: 'the kubelet' },
    protocol: 'tcp',
    port,
  });
  const scraper = await podLabelled(facts, around, 'metrics-server');
  const scrapes = scraper ? [toKubelet('metrics', scraper)] : [];
  if ((await facts.get(distribution)).tunnel) {
    const loopback = {
      name: "the control plane's tunnel",
      address: around.family === 'ipv4' ? '127.0.0.1' : '::1',
      observed: true,
    };
    return [toKubelet('kubelet', loopback, loopback), ...scrapes];
  }
  const callers = await kubeletCallers(host, facts, around, port);
  if (callers.length > 0) return [...callers.map((from) => toKubelet('kubelet', from)), ...scrapes];
  const guess = await around.locate('control plane', await assumedMachine(facts, around), false);
  return [{ ...toKubelet('kubelet', guess), anySource: true }, ...scrapes];
}

async function listensOn(facts: Facts, { node, family }: Surroundings): Promise<(port: number) => boolean> {
  const open = await facts.get(listeners);
  const anywhere = ['*', family === 'ipv4' ? '0.0.0.0' : '::', node.address];
  return (port) => open.some((it) => it.protocol === 'tcp' && it.port === port && anywhere.includes(it.address));
}

/** `nodenet cluster` asks by way of the API server, which calls the agent from where it calls the kubelet. */
export async function agentFlows(facts: Facts, around: Surroundings, toKubelet: Flow[]): Promise<Flow[]> {
  const port = facts.settings.agentPort ?? AGENT_PORT;
  if (!(await listensOn(facts, around))(port)) return [];
  return toKubelet
    .filter(({ kind }) => kind === 'kubelet')
    .map((flow) => ({ ...flow, kind: 'agent', to: { ...flow.to, name: "nodenet's agent" }, port }));
}

/** Where neither the routes nor the API name a peer, another machine that this node talks to stands for one. */
async function orAssumedPeer(facts: Facts, around: Surroundings, known: End[]): Promise<End[]> {
  if (known.length > 0 || (await facts.ifKnown(nodePage))) return known;
  const elsewhere = around.apiServers.find(({ address }) => !around.local.has(address))?.address;
  const neighbour = (await facts.ifKnown(neighbours))?.find(({ address, mac }) => mac && contains(around.lan, address));
  const address = elsewhere ?? neighbour?.address;
  return address === undefined ? [] : [await around.locate('peer node', address, false)];
}

/** While BGP is down no route names a peer, but BIRD's attempts leave one among the neighbours. */
async function bgpPeers(host: Host, facts: Facts, around: Surroundings, known: End[]): Promise<End[]> {
  // A session forms if either side lets the other in.
  const sessions = await host.connections(BGP_PORT);
  return sessions.some(({ remote }) => familyOf(remote) === around.family) ? [] : orAssumedPeer(facts, around, known);
}

export const somePeers = (around: Surroundings, peers: string[]): Promise<End[]> =>
  Promise.all(peers.slice(0, MAX_PEERS).map((address) => around.locate('peer node', address, true)));

/** The outer packets of the pod network's tunnels, in and out. */
export async function tunnelFlows(facts: Facts, around: Surroundings): Promise<Flow[]> {
  const { node, local, tunnels } = around;
  const flows = tunnels.map(async ({ link, kind, protocol, port, peers }) => {
    const address = link.tunnel?.local;
    const own = address !== undefined && local.has(address) ? { ...node, address, observed: true } : node;
    const flow = (from: End, to: End): Flow => ({
      kind: 'tunnel',
      from,
      to: { ...to, name: `${link.name} on ${to === own ? 'this node' : 'a peer node'}` },
      protocol,
      port,
      tunnel: link.name,
      ...(to === own && !from.observed && { anySource: true }),
    });
    const known = await somePeers(around, peers);
    // No route or FDB entry shows the other end of a WireGuard link.
    const ends = kind === 'wireguard' ? await orAssumedPeer(facts, around, known) : known;
    return ends.flatMap((peer) => [flow(peer, own), flow(own, peer)]);
  });
  return (await Promise.all(flows)).flat();
}

/** To the ports that other nodes call, where this one listens on them. */
export async function listenerFlows(host: Host, facts: Facts, around: Surroundings): Promise<Flow[]> {
  const { node } = around;
  const [peers, listens] = await Promise.all([somePeers(around, around.peers), listensOn(facts, around)]);
  const calls = (kind: FlowKind, name: string, port: number, callers: End[], to = node): Flow[] =>
    callers.map((from) => ({ kind, from, to: { ...to, name }, protocol: 'tcp', port, anySource: !from.observed }));
  const apiServer = around.apiServers.find(({ address, port }) => around.local.has(address) && listens(port));
  return [
    ...(listens(BGP_PORT) ? calls('bgp', 'BGP', BGP_PORT, await bgpPeers(host, facts, around, peers)) : []),
    ...(listens(TYPHA_PORT) ? calls('typha', 'Typha', TYPHA_PORT, peers) : []),
    ...(apiServer ? calls('api-server', 'the API server', apiServer.port, peers, { ...node, ...apiServer }) : []),
  ];
}
