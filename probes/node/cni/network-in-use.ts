import { defineFact, type Facts } from '../../facts.ts';
import type { Link } from '../../host/net/links.ts';
import type { Route } from '../../host/net/routing.ts';
import { whileSame } from '../../memoized.ts';
import { matches } from '../../packet/value.ts';
import { links } from '../basics.ts';
import { packetModel } from '../packet-model.ts';
import { addressPlan } from './address-plan.ts';
import { configInUse } from './config-in-use.ts';
import { type Dataplane, type Network, networks } from './networks.ts';

export interface NetworkInUse {
  network: Network | undefined;
  cni: string | undefined;
  dataplane: Dataplane;
  /** The pod bridge's name, also before the first pod makes it. */
  bridgeName: string | undefined;
  bridge: Link | undefined;
}

const usualBridges = ['cni0', 'cbr0'];

/**
 * In eBPF mode, Felix drops what comes from a pod's link without the mark of its eBPF programs. That rule is the one
 * sign that every release gives, also where another CNI makes the pods' links.
 */
async function hasCalicoBpfGuard(facts: Facts, isCalico: boolean): Promise<boolean> {
  const [model, all] = await Promise.all([facts.get(packetModel), facts.get(links)]);
  const tables = (await model.tables('ipv4')).filter(({ table }) => table === 'filter' || table === 'calico');
  const rules = tables.flatMap((table) =>
    table.baseChains
      .filter(({ hook }) => hook === 'forward')
      .map(async ({ chain }) => (await table.rules(chain)) ?? []),
  );
  return (await Promise.all(rules)).flat().some(
    ({ comment, selector }) =>
      comment?.includes('From workload without BPF seen mark') &&
      // A rule for links that the node does not have was left by a Calico that is gone.
      (isCalico || all.some(({ name }) => matches(name, selector.in ?? '') === true)),
  );
}

/** By the config in use, and for want of one by the links. */
export const networkInUse = defineFact(async (_, facts): Promise<NetworkInUse> => {
  const [config, plan, all] = await Promise.all([
    facts.ifKnown(configInUse),
    facts.ifKnown(addressPlan),
    facts.get(links),
  ]);
  const linkLike = (pattern: RegExp | undefined): boolean => all.some(({ name }) => pattern?.test(name));
  const network = config?.network ?? networks.find((candidate) => linkLike(candidate.links));

  // Canal is Calico's plugin on flannel's routes.
  const isCanal =
    network?.name === 'calico' &&
    (config
      ? config.path.includes('canal') || (Boolean(plan?.rangeSets[0]) && linkLike(/^flannel/))
      : linkLike(/^flannel/));
  // Calico runs by itself, or adds its policy to a cloud's network. The checks that need the rules say if they cannot be read.
  const isCalico = network?.name === 'calico';
  const hasBpf =
    Boolean(config?.plugins.some(({ type }) => type === 'cilium-cni')) ||
    ((isCalico || network?.cloudAddresses === true) &&
      (linkLike(/^bpf(in|out)\.cali$/) || (await hasCalicoBpfGuard(facts, isCalico).catch(() => false))));
  const delegated = networks.find(({ type }) => type === config?.plugin.flannel?.delegate.type);
  const found = config ? undefined : all.find(({ name }) => usualBridges.includes(name))?.name;
  const bridgeName = plan?.bridge?.name ?? network?.bridge ?? found;
  return {
    network,
    cni: isCanal ? 'canal' : network?.name,
    dataplane: hasBpf ? 'ebpf' : (network?.dataplane ?? delegated?.dataplane ?? 'netfilter'),
    bridgeName,
    bridge: all.find(({ name, kind }) => name === bridgeName && kind === 'bridge'),
  };
});

const mayLeadToPod = ({ table, dst }: Route): boolean =>
  table !== 'local' && !/\/0$|^fe80:|^ff00:|^169\.254\./.test(dst);
const podRoutesIn = whileSame((ipv4: Route[]) => whileSame((ipv6: Route[]) => ipv4.concat(ipv6).filter(mayLeadToPod)));

/** The routes that could lead to a pod: none that is local, link-local or a default. */
export const podRoutes = defineFact(async (_, facts): Promise<Route[]> => {
  const model = await facts.get(packetModel);
  const [ipv4, ipv6] = await Promise.all([model.routes('ipv4'), model.routes('ipv6')]);
  return podRoutesIn(ipv4)(ipv6);
});
