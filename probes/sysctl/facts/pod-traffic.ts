import { families, type Family, familyOf } from '../../address.ts';
import { Absent } from '../../errors.ts';
import { defineFact, defineRememberedFact } from '../../facts.ts';
import type { Route } from '../../host/net/routing.ts';
import { links } from '../../node/basics.ts';
import { networks } from '../../node/cni/networks.ts';
import { type Samples, sampleTime, withSample } from '../../node/counter.ts';
import { packetModel } from '../../node/packet-model.ts';
import { podNetwork } from '../../node/pods/network.ts';

export interface Forwarding {
  family: Family;
  /** The interfaces on which pods' packets, and the answers to them, arrive. */
  devices: string[];
  defaultRoute: Route | undefined;
}

/** What the node must forward for its pods. Rejects with `Absent` where nothing shows that they need it. */
export const podForwarding = defineFact(async (_, facts): Promise<Forwarding[]> => {
  const { cni, dataplane, subnets, bridge, pods, remotes } = await facts.get(podNetwork);
  // OpenShift turns forwarding off on purpose, except on its own interfaces.
  if (dataplane === 'direct' || dataplane === 'ovs') throw new Absent("pods' traffic bypasses the node's routing");
  const routes = cni === 'canal' || networks.some(({ name }) => name === cni);
  if (!routes && !bridge && !pods.some(({ observed }) => observed)) {
    throw new Absent("nothing shows that the node routes pods' traffic");
  }
  const existing = new Set((await facts.get(links)).map(({ name }) => name));
  const model = await facts.get(packetModel);
  const seen = new Set([...subnets, ...pods.map(({ address }) => address)].map(familyOf));

  const describe = async (family: Family): Promise<Forwarding> => {
    const defaultRoute = (await model.routes(family)).find(({ table, dst }) => table === 'main' && dst.endsWith('/0'));
    const devices = [
      bridge?.name,
      ...(defaultRoute?.hops ?? []).map(({ device }) => device),
      ...remotes.filter(({ subnet }) => familyOf(subnet) === family).map(({ device }) => device),
      ...pods.filter(({ address }) => familyOf(address) === family).map(({ device }) => device),
    ];
    return {
      family,
      devices: [...new Set(devices)].flatMap((it) => (it && existing.has(it) ? [it] : [])),
      defaultRoute,
    };
  };
  if (seen.size > 0) return Promise.all([...seen].map(describe));
  // Before its first pod, a node is taken to be IPv4 unless only IPv6 leads anywhere.
  const all = await Promise.all(families.map(describe));
  return [all.find(({ defaultRoute }) => defaultRoute) ?? (await describe('ipv4'))];
});

/** Cilium's pod links that no route leads to. They have no address either, so even a loose filter drops what they bring. */
export const unroutedCiliumLinks = defineFact(async (_, facts): Promise<string[]> => {
  const names = (await facts.get(links)).map(({ name }) => name);
  if (!names.includes('cilium_host')) return [];
  const routes = await (await facts.get(packetModel)).routes('ipv4');
  const routed = new Set(routes.flatMap(({ hops }) => hops.map(({ device }) => device)));
  return names.filter((name) => name.startsWith('lxc') && !routed.has(name));
});

interface Drops {
  total: number;
  rise: number;
  samples: Samples<number>;
}

/** Packets that the reverse path filter has dropped: in all, and lately. */
export const reversePathDrops = defineRememberedFact<Drops>(async (host, facts, previous) => {
  // Each group of counters is a line of names and then a line of values.
  const [names = [], values = []] = ((await host.networkStatistics('netstat')) ?? '')
    .split('\n')
    .filter((line) => line.startsWith('TcpExt:'))
    .map((line) => line.trim().split(/\s+/));
  const total = Number(values[names.indexOf('IPReversePathFilter')]);
  if (Number.isNaN(total)) throw new Absent('this kernel does not count reverse path drops');
  const samples = withSample(previous?.samples, await sampleTime(facts), total);
  return { total, samples, rise: Math.max(0, total - (samples[0]?.value ?? total)) };
});
