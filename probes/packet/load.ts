import { recordedOr } from '../errors.ts';
import type { Link } from '../host/net/links.ts';
import { LARGE_IPSET, type TableListing } from '../host/net/netfilter/listing.ts';
import type { NetworkSource } from '../host/net/source.ts';
import { memoized } from '../memoized.ts';
import { parseIpset } from './iptables/ipset.ts';
import { iptablesTable, partialIptablesTable } from './iptables/table.ts';
import { IPVS_CONNTRACK, isServiceLink, parseVirtualServers, type VirtualServers } from './ipvs.ts';
import { RulesChanged } from './limits.ts';
import type { Model } from './model.ts';
import { nftChainRules, nftTable } from './nft/table.ts';
import { parseQueues, type Queues } from './queue.ts';
import { type Rule, sameTable, type Table } from './rule.ts';
import type { IpSet } from './statement.ts';

export const QUEUES = 'netfilter/nfnetlink_queue';

const withSetsOf = (native: Table, printed: Table): Table => ({
  ...printed,
  elements: (name) => native.elements(name),
  lookup: async (name) => native.lookup?.(name),
});

/** iptables prints a rule that nft added without its sets. Those rules are taken from nft's listing of the table. */
function withSetRules(printed: Table, native: Table): Table {
  const usesSets = ({ sets, text }: Rule): boolean => sets.length > 0 || /^[^"]*("[^"]*"[^"]*)*\{ /.test(text);
  return {
    ...withSetsOf(native, printed),
    rules: memoized(async (name) => {
      const [rules, others = []] = await Promise.all([printed.rules(name), native.rules(name)]);
      if (!rules || !others.some(usesSets)) return rules;
      if (rules.length !== others.length) throw new RulesChanged(`iptables and nft show different rules in ${name}`);
      return others.map((other, index) => (usesSets(other) ? other : (rules[index] ?? other)));
    }),
  };
}

export function tableOf(host: NetworkSource, { text, objects = [], partial, ...id }: TableListing): Table {
  const { family, table } = id;
  const chain = (name: string): Promise<unknown[] | undefined> => host.nftChain(family, table, name);
  const holds = (set: string, address: string): Promise<boolean> => host.nftSetHolds(family, table, set, address);
  if (text === undefined)
    return nftTable(
      id,
      objects,
      partial ? { chain, set: (name) => host.nftSet(family, table, name) } : undefined,
      holds,
    );
  const native = nftTable(id, objects, undefined, holds);
  if (!partial && objects.length > 0) return withSetRules(iptablesTable(id, text), native);
  if (!partial) return iptablesTable(id, text);
  if (id.store === 'iptables-legacy')
    return partialIptablesTable(id, text, (name) => host.legacyChain(family, table, name));
  // iptables-nft has one answer for a chain that is missing and for one that only nft can read.
  const read = async (name: string): Promise<string | Rule[] | undefined> =>
    (await host.iptablesChain(family, table, name)) ??
    nftChainRules({ ...id, store: 'nftables' }, name, (await chain(name)) ?? []);
  return withSetsOf(native, partialIptablesTable(id, text, read));
}

export function modelOf(host: NetworkSource, links = (): Promise<Link[]> => host.links()): Model {
  const ipset = memoized(async (name: string): Promise<IpSet | undefined> => {
    const text = await host.ipset(name);
    if (text?.endsWith(LARGE_IPSET)) {
      const lookup = memoized((entry: string) => host.ipsetHolds(name, entry));
      return { ...parseIpset(text.slice(0, -LARGE_IPSET.length)), lookup };
    }
    const set = text === undefined ? undefined : parseIpset(text);
    // The kernel allows no list of sets inside another.
    return set && { ...set, members: await Promise.all(set.memberNames.map(ipset)) };
  });
  let ownLinks: Promise<Link[]> | undefined;
  let bridgeTables: Promise<TableListing[]> | undefined;
  let queues: Promise<Queues | undefined> | undefined;
  let servers: Promise<VirtualServers | undefined> | undefined;
  const sysctl = memoized((path: string) => recordedOr(host.sysctl(path), undefined));
  async function readServers(): Promise<VirtualServers | undefined> {
    if (!(await (ownLinks ??= links())).some(isServiceLink) || (await sysctl(IPVS_CONNTRACK)) === undefined)
      return undefined;
    return parseVirtualServers(await host.networkStatistics('ip_vs'));
  }
  // The list of a family's tables only names those of the bridges.
  async function read(listing: TableListing): Promise<Table> {
    if (listing.family !== 'bridge') return tableOf(host, listing);
    const whole = (await (bridgeTables ??= recordedOr(host.bridgeTables(), []))).find((it) => sameTable(it, listing));
    return { ...tableOf(host, whole ?? listing), unread: !whole };
  }
  return {
    ipset,
    queues: () => (queues ??= recordedOr(host.networkStatistics(QUEUES).then(parseQueues), undefined)),
    tables: memoized(async (family) => Promise.all((await host.firewallTables(family)).map(read))),
    links: () => (ownLinks ??= links()),
    routes: memoized((family) => host.routes(family)),
    routingRules: memoized((family) => host.routingRules(family)),
    sysctl,
    virtualServers: () => (servers ??= readServers()),
    async again() {
      await recordedOr(host.forgetFirewall(), undefined);
      return modelOf(host);
    },
  };
}
