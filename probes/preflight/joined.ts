// The machine as it will be once it has joined: its own rules and routes, with a pod network laid over them.
import { addressAt, addressOf, bitsOf, type Family, familyOf, networkOf, prefixOf } from '../address.ts';
import type { Facts } from '../facts.ts';
import { withAssumedPods } from '../flows/assumed-pods.ts';
import { ANY_PORT, type End, type Flow, type FlowKind } from '../flows/flow.ts';
import { assumedMachine, tunnelFlows } from '../flows/needed/host-flows.ts';
import { outsideAddress, type Surroundings } from '../flows/surroundings.ts';
import type { Link } from '../host/net/links.ts';
import type { Route } from '../host/net/routing.ts';
import { networks } from '../node/cni/networks.ts';
import { packetModel } from '../node/packet-model.ts';
import type { PodNetwork } from '../node/pods/network.ts';
import { bridgeCallPaths, forwardingPaths } from '../node/sysctl/key.ts';
import { type Edit, edited } from '../packet/edit.ts';
import type { Model } from '../packet/model.ts';
import { routeTo } from '../packet/route/query.ts';
import { rangeFinder } from '../range-finder.ts';
import type { Plan } from './plan.ts';

const API_PORT = 6443;
const MAX_CALLERS = 3;

/** Where each network's agent puts its ACCEPT for pods in iptables' FORWARD chain. A plain plugin adds none. */
const acceptsPods: Partial<Record<string, 'first' | 'last'>> = {
  flannel: 'last',
  canal: 'last',
  calico: 'last',
  weave: 'first',
  'kube-router': 'first',
};

export interface Joined {
  model: Model;
  network: PodNetwork;
  around: Surroundings;
  flows: Flow[];
}

/** What kube-proxy and the pod network will add to iptables' filter table. The sysctls have a check of their own. */
async function expectedEdits(model: Model, plan: Plan, family: Family, range: string | undefined): Promise<Edit[]> {
  const chains = (await model.tables(family))
    .filter(({ store, table }) => store !== 'nftables' && table === 'filter')
    .flatMap(({ baseChains }) => baseChains);
  const place = acceptsPods[plan.cni ?? ''];
  const rules = chains.flatMap((chain): Edit[] => {
    if (chain.hook === 'input' && plan.cni === 'calico')
      return plan.tunnels.map(({ protocol, port }) => ({
        kind: 'insert',
        chain,
        before: 1,
        accept: { protocol, dport: port },
      }));
    if (chain.hook !== 'forward') return [];
    const ofPods = place && range !== undefined ? [{ src: range }, { dst: range }] : [];
    return [
      { kind: 'insert', chain, before: 1, accept: { established: true } },
      ...ofPods.map((accept): Edit => ({ kind: 'insert', chain, before: place === 'first' ? 1 : undefined, accept })),
    ];
  });
  const switches = [forwardingPaths[family], bridgeCallPaths[family]];
  return [...rules, ...switches.map((path): Edit => ({ kind: 'sysctl', path, value: '1' }))];
}

/** Returns `undefined` where the machine has no address with a way to the control plane. */
async function surroundingsOf(
  facts: Facts,
  model: Model,
  plan: Plan,
  family: Family,
): Promise<Surroundings | undefined> {
  const inFamily = (address: string): boolean => familyOf(address) === family;
  const apiServers = plan.apiServers
    .filter(({ address }) => inFamily(address))
    .map((it) => ({ ...it, observed: true }));
  const { src } = await routeTo(model, { dst: apiServers[0]?.address ?? outsideAddress(family) });
  const cidrs = (await model.links()).flatMap(({ addresses }) => addresses.map(({ cidr }) => cidr));
  const address = [facts.settings.nodeIp, src].find((it) => it !== undefined && inFamily(it));
  const own = cidrs.find((cidr) => addressOf(cidr) === address);
  if (address === undefined || own === undefined) return undefined;
  const local = new Set(cidrs.map(addressOf));
  const locate = async (name: string, address: string, observed: boolean): Promise<End> => ({
    ...{ name, address, observed },
    device: local.has(address) ? undefined : (await routeTo(model, { dst: address })).device,
  });
  const known: Surroundings = {
    ...{ family, node: { name: 'node', address, observed: true }, lan: networkOf(own), local, apiServers, locate },
    ...{ peers: [], tunnels: [], pods: [], remotePods: [], podRangeOf: rangeFinder(plan.podRanges, String) },
  };
  const nearby = await assumedMachine(facts, known);
  const others = plan.peers.filter((peer) => inFamily(peer) && !local.has(peer));
  const peers = others.length > 0 ? others : [nearby];
  return {
    ...known,
    apiServers: apiServers.length > 0 ? apiServers : [{ address: nearby, port: API_PORT, observed: false }],
    peers,
    tunnels: plan.tunnels.filter((tunnel) => tunnel.family === family).map((tunnel) => ({ ...tunnel, peers })),
  };
}

async function hostFlows(facts: Facts, plan: Plan, around: Surroundings): Promise<Flow[]> {
  const { node } = around;
  const anySource = plan.like === undefined;
  const servers = around.apiServers.slice(0, MAX_CALLERS);
  const at = (name: string, addresses: string[]): Promise<End[]> =>
    Promise.all(addresses.slice(0, MAX_CALLERS).map((address) => around.locate(name, address, !anySource)));
  const [controlPlane, peers] = await Promise.all([
    at(
      'control plane',
      servers.map(({ address }) => address),
    ),
    at('peer node', around.peers),
  ]);
  const toServers = (kind: FlowKind, from: End): Flow[] =>
    controlPlane.map((to, index) => ({
      kind,
      from,
      to: { ...to, name: 'the API server' },
      protocol: 'tcp',
      port: servers[index]?.port,
    }));
  const calls = plan.ports.flatMap(({ called: kind, protocol, port, user }) =>
    kind
      ? (kind === 'kubelet' ? controlPlane : peers).map((from): Flow => ({
          kind,
          from,
          to: { ...node, name: user },
          protocol,
          port,
          anySource,
        }))
      : [],
  );
  const outer = (await tunnelFlows(facts, around)).map((flow) => ({
    ...flow,
    anySource: anySource && flow.from !== node,
  }));
  return [
    ...around.pods.flatMap((pod) => toServers('pod-api', pod)),
    ...outer,
    ...calls,
    ...toServers('node-api', node),
  ];
}

function podFlows({ node, pods: [pod], remotePods: [remote] }: Surroundings): Flow[] {
  if (!pod || !remote) return [];
  const [here, there] = [
    { ...pod, name: 'a pod here' },
    { ...remote, name: `a ${remote.name}` },
  ];
  return [
    { kind: 'dns', from: pod, to: { ...remote, name: 'the cluster DNS' }, protocol: 'udp', port: 53 },
    { kind: 'to-remote-pod', from: pod, to: there, protocol: 'tcp', port: ANY_PORT },
    { kind: 'from-remote-pod', from: remote, to: here, protocol: 'tcp', port: ANY_PORT },
    { kind: 'probe', from: node, to: here, protocol: 'tcp', port: ANY_PORT },
  ];
}

export async function joinedIn(facts: Facts, plan: Plan, family: Family): Promise<Joined | undefined> {
  const live = await facts.get(packetModel);
  const bare = await surroundingsOf(facts, live, plan, family);
  if (!bare) return undefined;
  const carried = plan.dataplane === 'netfilter' && !plan.cloudAddresses;
  const range = plan.podRanges.find((it) => carried && familyOf(it) === family && prefixOf(it) <= bitsOf(family) - 3);
  const device =
    plan.bridgeName ?? `${networks.find(({ name }) => name === plan.cni)?.vethPrefix ?? 'veth'}0123456789a`;
  const wayOut = bare.tunnels[0]?.link.name ?? (await bare.locate('', bare.peers[0] ?? '', false)).device;

  // One pod here and one on another node, at addresses that stand for any.
  const pods = range === undefined ? [] : [{ address: addressAt(range, 2), device, settled: true, observed: false }];
  const far = range === undefined ? [] : [{ address: addressAt(range, 5), device: wayOut, observed: false }];
  const remotes = far.map((it) => ({ ...it, subnet: `${it.address}/${bitsOf(family)}` }));
  const routes = remotes.map(({ subnet: dst }): Route => ({
    ...{ type: 'unicast', dst, table: 'main', protocol: 'boot', scope: 'global', metric: 0 },
    hops: [{ device: wayOut, flags: [] }],
  }));
  const tunnels = bare.tunnels.map(({ link: { name, mtu } }): Link => ({
    name,
    mtu,
    index: 0,
    up: true,
    carrier: true,
    addresses: [],
  }));
  const isNew = (name: string): boolean => name === device || tunnels.some((link) => link.name === name);
  const links = [...(await live.links()).filter(({ name }) => !isNew(name)), ...tunnels];
  const linked: Model = {
    ...live,
    links: () => Promise.resolve(links),
    routes: async (wanted) => [...(wanted === family ? routes : []), ...(await live.routes(wanted))],
    // A new link takes its settings from `default`.
    sysctl: (path) => live.sysctl(path.replace(/(?<=\/conf\/)[^/]+/, (name) => (isNew(name) ? 'default' : name))),
  };
  const around: Surroundings = {
    ...bare,
    pods: pods.map((pod) => ({ name: 'pod', ...pod })),
    remotePods: far.map((pod) => ({ name: 'pod on another node', ...pod })),
  };
  return {
    model: edited(await withAssumedPods(linked, pods), await expectedEdits(live, plan, family, range)),
    network: { ...plan, plugins: [], subnets: [], clusterRanges: plan.podRanges, bridge: undefined, pods, remotes },
    around,
    flows: [...(await hostFlows(facts, plan, around)), ...podFlows(around)],
  };
}
