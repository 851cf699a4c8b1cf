// A snapshot holds only what was asked. These lists ask for all that a later release, or a trace, may want from it.

import pLimit from 'p-limit';
import { families, type Family, familyOf } from './address.ts';
import { defineFact, type Fact, type Facts } from './facts.ts';
import { masquerading, peerRouting } from './flows/expected.ts';
import type { Host } from './host/host.ts';
import { namespaceOf } from './host/intercept.ts';
import { stopwatch } from './host/io/clock.ts';
import type { NetworkSource } from './host/net/source.ts';
import { processes } from './node/basics.ts';
import { dnsService, kubernetesService, nodePage, ownNode } from './node/cluster.ts';
import { attachments } from './node/cni/address-plan.ts';
import { kubeletSettings } from './node/kubelet/settings.ts';
import type { PodSpace } from './node/pod-spaces.ts';
import { knownPods } from './node/pods/known.ts';
import { containers } from './node/runtime.ts';
import { serviceProxy } from './node/services/proxy.ts';
import { bridgeCallPaths, forwardingPaths, interfacePath } from './node/sysctl/key.ts';
import { IPVS_CONNTRACK } from './packet/ipvs.ts';
import { QUEUES, tableOf } from './packet/load.ts';
import type { Table } from './packet/rule.ts';
import { ipv4Switches } from './packet/trace/forwarding.ts';
import { site } from './path/space.ts';

const MAX_PODS = 256;
const PODS_SECONDS = 15;
const PARALLEL_PODS = 2;

/** A table that its tool cannot print whole is read by following its jumps. */
async function readByName(table: Table): Promise<void> {
  const chains = new Set(table.baseChains.map(({ chain }) => chain));
  for (const chain of chains) {
    for (const { jumps, sets } of (await table.rules(chain)) ?? []) {
      const elements = (await Promise.all(sets.map((set) => table.elements(set)))).flat();
      const mapped = elements.flatMap((element) => /^(?:jump|goto) (.*)/.exec(element?.valueText ?? '')?.[1] ?? []);
      for (const next of [...jumps, ...mapped]) chains.add(next);
    }
  }
}

async function sysctls(network: NetworkSource): Promise<void> {
  const paths = [...Object.values(forwardingPaths), ...Object.values(bridgeCallPaths), IPVS_CONNTRACK];
  for (const name of ['all', 'default', ...(await network.links()).map((link) => link.name)])
    paths.push(
      ...[...ipv4Switches, 'proxy_arp'].map((key) => interfacePath(name, key)),
      `net/ipv6/conf/${name}/force_forwarding`,
    );
  // They are read in turns, to stay within the limit on open files.
  while (paths.length > 0) await Promise.allSettled(paths.splice(0, 64).map((path) => network.sysctl(path)));
}

async function tables(network: NetworkSource, family: Family): Promise<void> {
  for (const listing of await network.firewallTables(family))
    if (listing.partial) await readByName(tableOf(network, listing));
}

async function ipsets(network: NetworkSource): Promise<unknown> {
  return Promise.allSettled((await network.ipsetNames()).map((name) => network.ipset(name)));
}

async function tunnels(network: NetworkSource): Promise<unknown> {
  const vxlans = (await network.links()).filter(({ kind }) => kind === 'vxlan');
  return Promise.allSettled(vxlans.map(({ name }) => network.tunnelEndpoints(name)));
}

/** What each source of a network namespace always records. */
const ofNetwork: Record<string, (network: NetworkSource) => Promise<unknown>[]> = {
  kernel: (network) => [sysctls(network), network.networkStatistics(QUEUES)],
  links: (network) => [network.neighbours(), tunnels(network)],
  routing: (network) => families.flatMap((family) => [network.routes(family), network.routingRules(family)]),
  sockets: (network) => [network.listeners()],
  netfilter: (network) => [
    ...families.map((family) => tables(network, family)),
    ipsets(network),
    network.bridgeTables(),
    network.forgetFirewall(),
  ],
};

/** They tell who calls the kubelet, if a rule file takes away the Service rules that name the API servers. */
const kubeletCallers = defineFact(async (host, facts) =>
  host.connections((await facts.get(kubeletSettings)).port.value),
);

/** The facts that stand for the other sources. */
const ofNode: Fact<unknown>[] = [
  processes,
  knownPods,
  containers,
  ownNode,
  nodePage,
  kubernetesService,
  dnsService,
  attachments,
  serviceProxy,
  peerRouting,
  masquerading,
  kubeletCallers,
];

/** A pod forwards nothing, so less is asked of it. Each call is a child process, and most pods have no rules. */
async function readPod(network: NetworkSource, { addresses }: PodSpace): Promise<void> {
  const used = families.filter((family) => addresses.some((address) => familyOf(address) === family));
  const names = ['all', ...(await network.links()).map(({ name }) => name)];
  const listings = (await Promise.all(used.map((family) => network.firewallTables(family)))).flat();
  await Promise.allSettled([
    ...names.flatMap((name) => ipv4Switches.map((key) => network.sysctl(interfacePath(name, key)))),
    ...used.flatMap((family) => [network.routes(family), network.routingRules(family), tables(network, family)]),
    network.neighbours(),
    network.listeners(),
    ...(listings.length > 0 ? [ipsets(network), network.networkStatistics(QUEUES)] : []),
  ]);
}

/** Pods that are not reached within the limits are left out, and `why` then says that it cannot see inside them. */
async function readPods(host: Host, facts: Facts): Promise<void> {
  const node = await facts.get(site);
  const [elapsed, limit] = [stopwatch(), pLimit(PARALLEL_PODS)];
  const read = async (pod: PodSpace): Promise<void> => {
    const { netns, inside } = elapsed() < PODS_SECONDS ? await node.open(pod) : { netns: undefined, inside: undefined };
    if (inside && netns !== undefined) await readPod(namespaceOf(host, netns), pod);
  };
  await Promise.allSettled(node.pods.slice(0, MAX_PODS).map((pod) => limit(read, pod)));
}

/** A failure is recorded like an answer, and is met again by whatever needs that part. */
export async function readAlwaysRecorded(host: Host, facts: Facts): Promise<void> {
  await Promise.allSettled([
    ...Object.values(ofNetwork).flatMap((ask) => ask(host)),
    ...ofNode.map((fact) => facts.get(fact)),
    readPods(host, facts),
  ]);
}
