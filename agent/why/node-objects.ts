// Pods, Services and nodes as one node knows them, for when the API server cannot be asked.
import { addressOf, canonical } from '../../probes/address.ts';
import { obtain } from '../../probes/memoized.ts';
import { namedAddresses } from '../../probes/node/addresses.ts';
import { links } from '../../probes/node/basics.ts';
import { nodePage } from '../../probes/node/cluster.ts';
import { knownPods, podName } from '../../probes/node/pods/known.ts';
import { observedPods } from '../../probes/node/pods/local.ts';
import { serviceRules } from '../../probes/node/services/rules.ts';
import type { PathNode } from '../../probes/path/connection.ts';
import type { Endpoint, Named, Node, Pod, Port, Service } from './objects.ts';

function named(text: string): Named {
  const [namespace = '', name = ''] = text.split('/');
  return { namespace, name };
}

/** By the runtime and the API server, and else by the results that the pod network's plugin left. */
export async function podsOn({ name: node, facts }: PathNode): Promise<Pod[]> {
  const known = (await facts.ifKnown(knownPods))?.all ?? [];
  const pods = new Map<string, Pod>();
  for (const pod of known) {
    const { namespace, name, api, sandbox, network } = pod;
    const addresses = ((sandbox?.ready ? network?.ips : undefined) ?? api?.ips ?? []).map(canonical);
    const hostNetwork = network?.hostNetwork ?? api?.hostNetwork ?? false;
    const ended = sandbox ? !sandbox.ready : ['Succeeded', 'Failed'].includes(api?.phase ?? '');
    const idle = ended || (addresses.length === 0 && !hostNetwork);
    const ports = (api?.containers ?? []).flatMap((it) => it.ports).map((it) => ({ ...it, port: it.containerPort }));
    // A pod of a StatefulSet has the name of the one that it replaced, whose sandbox may still be listed.
    if (idle && pods.has(podName(pod))) continue;
    const unready = idle ? (ended ? 'its sandbox has stopped' : 'it has no sandbox yet') : undefined;
    pods.set(podName(pod), { namespace, name, node, addresses, hostNetwork, ports, idle, unready });
  }
  const listed = new Set(pods.keys());
  for (const { name, address } of (await facts.ifKnown(observedPods)) ?? []) {
    if (name === undefined || listed.has(name)) continue;
    const blank = { ...named(name), node, addresses: [], hostNetwork: false, ports: [], idle: false };
    obtain(pods, name, (): Pod => blank).addresses.push(address);
  }
  return [...pods.values()];
}

/** By kube-proxy's rules. IPVS keeps no names, so there a Service is named by its address. */
export async function servicesOn({ name: seenOn, facts }: PathNode): Promise<Service[]> {
  const services = new Map<string, Service>();
  for (const it of (await facts.ifKnown(serviceRules))?.live?.ports ?? []) {
    const { name = `/${it.address}`, address, port, protocol, portName } = it;
    const service = obtain(services, name, (): Service => {
      return {
        ...named(name),
        clusterIps: [],
        outerIps: [],
        ports: [],
        localInside: false,
        localOutside: false,
        seenOn,
      };
    });
    const { clusterIps, ports } = service;
    service.localInside ||= it.onlyElsewhere === true;
    if (!clusterIps.includes(address)) clusterIps.push(address);
    if (!ports.some((other) => other.port === port && other.protocol === protocol))
      ports.push({ name: portName, port, protocol });
  }
  return [...services.values()];
}

export async function endpointsOn({ facts }: PathNode, address: string, wanted: Port): Promise<Endpoint[]> {
  const ports = (await (await facts.ifKnown(serviceRules))?.at(address)) ?? [];
  const found = ports.find(({ port, protocol }) => port === wanted.port && protocol === wanted.protocol);
  const targets = (await found?.endpoints().catch(() => [])) ?? [];
  return targets.map(({ address, port = wanted.port }) => ({ address, port, portName: wanted.name, state: 'ready' }));
}

/** The node itself, and those that its agent has listed. */
export async function nodesKnownTo({ name, host, facts }: PathNode): Promise<Node[]> {
  const told = ((await facts.ifKnown(namedAddresses)) ?? []).map(({ address }) => address);
  // The kubelet's own choice, where nothing names an address, is that of the default route's link.
  const uplink = (await host.routes('ipv4').catch(() => [])).find(({ dst }) => dst === '0.0.0.0/0')?.hops[0]?.device;
  const onUplink = ((await facts.ifKnown(links)) ?? [])
    .flatMap((link) => (link.name === uplink ? link.addresses : []))
    .flatMap(({ cidr, scope }) => (scope === 'global' ? [addressOf(cidr)] : []));
  const others = ((await facts.ifKnown(nodePage))?.nodes ?? []).filter((node) => node.name !== name);
  return [
    { name, addresses: [...new Set([...told, ...onUplink])] },
    ...others.map((node) => ({ name: node.name, addresses: [...node.internalIps, ...node.externalIps] })),
  ];
}
