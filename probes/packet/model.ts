import { families, type Family } from '../address.ts';
import type { Host } from '../host/host.ts';
import type { Link } from '../host/net/links.ts';
import type { TableListing } from '../host/net/netfilter/source.ts';
import type { Route, RoutingRule } from '../host/net/routing.ts';
import { type IpSet, parseIpset } from './iptables/ipset.ts';
import { iptablesTable, partialIptablesTable } from './iptables/table.ts';
import { RulesChanged } from './limits.ts';
import { memoized } from '../memoized.ts';
import { nftChainRules, nftTable } from './nft/table.ts';
import type { Rule, Table } from './rule.ts';

/** A node as packets meet it. Each part is read when it is first asked for, and once. */
export interface Model {
  /** Those of every store that are awake. An inet table is in both families. */
  tables(family: Family): Promise<Table[]>;
  ipset(name: string): Promise<IpSet | undefined>;
  links(): Promise<Link[]>;
  routes(family: Family): Promise<Route[]>;
  routingRules(family: Family): Promise<RoutingRule[]>;
  sysctl(path: string): Promise<string | undefined>;
  /** It comes from a file of rules, and has no links, routes or sysctls. */
  rulesOnly?: boolean;
  /** A model that reads the node afresh. */
  again(): Promise<Model>;
}

/** iptables prints a rule that nft added without its sets. Those rules are taken from nft's listing of the table. */
function withSetRules(printed: Table, native: Table): Table {
  const usesSets = ({ sets, text }: Rule): boolean => sets.length > 0 || /^[^"]*("[^"]*"[^"]*)*\{ /.test(text);
  return {
    ...printed,
    elements: (name) => native.elements(name),
    rules: memoized(async (name) => {
      const [rules, others = []] = await Promise.all([printed.rules(name), native.rules(name)]);
      if (!rules || !others.some(usesSets)) return rules;
      if (rules.length !== others.length) throw new RulesChanged(`iptables and nft show different rules in ${name}`);
      return others.map((other, index) => (usesSets(other) ? other : (rules[index] ?? other)));
    }),
  };
}

function tableOf(host: Host, { text, objects = [], partial, ...id }: TableListing): Table {
  const { family, table } = id;
  const chain = (name: string): Promise<unknown[] | undefined> => host.nftChain(family, table, name);
  if (text === undefined)
    return nftTable(id, objects, partial ? { chain, set: (name) => host.nftSet(family, table, name) } : undefined);
  if (!partial && objects.length > 0) return withSetRules(iptablesTable(id, text), nftTable(id, objects));
  if (!partial) return iptablesTable(id, text);
  if (id.store === 'iptables-legacy')
    return partialIptablesTable(id, text, (name) => host.legacyChain(family, table, name));
  // iptables-nft has one answer for a chain that is missing and for one that only nft can read.
  return partialIptablesTable(
    id,
    text,
    async (name) =>
      (await host.iptablesChain(family, table, name)) ??
      nftChainRules({ ...id, store: 'nftables' }, name, (await chain(name)) ?? []),
  );
}

export function modelOf(host: Host, links = (): Promise<Link[]> => host.links()): Model {
  const ipset = memoized(async (name: string): Promise<IpSet | undefined> => {
    const text = await host.ipset(name);
    const set = text === undefined ? undefined : parseIpset(text);
    // The kernel allows no list of sets inside another.
    return set && { ...set, members: await Promise.all(set.memberNames.map(ipset)) };
  });
  let ownLinks: Promise<Link[]> | undefined;
  return {
    ipset,
    tables: memoized(async (family) => (await host.firewallTables(family)).map((listing) => tableOf(host, listing))),
    links: () => (ownLinks ??= links()),
    routes: memoized((family) => host.routes(family)),
    routingRules: memoized((family) => host.routingRules(family)),
    sysctl: memoized((path) => host.sysctl(path)),
    async again() {
      await host.forgetFirewall();
      return modelOf(host);
    },
  };
}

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

const ipv4Switches = ['forwarding', 'rp_filter', 'route_localnet', 'accept_local', 'src_valid_mark'];

/** Asks for all that any trace can need, so that a recording Host with the option `whole` holds it. */
export async function readEverything(host: Host): Promise<void> {
  const sysctls = async (): Promise<void> => {
    const paths = ['net/ipv4/ip_forward', 'net/ipv6/conf/all/forwarding'];
    paths.push('net/bridge/bridge-nf-call-iptables', 'net/bridge/bridge-nf-call-ip6tables');
    for (const name of ['all', ...(await host.links()).map((link) => link.name)])
      paths.push(
        ...ipv4Switches.map((key) => `net/ipv4/conf/${name}/${key}`),
        `net/ipv6/conf/${name}/force_forwarding`,
      );
    // In turns, to stay within the limit on open files.
    while (paths.length > 0) await Promise.allSettled(paths.splice(0, 64).map((path) => host.sysctl(path)));
  };
  const tables = async (family: Family): Promise<void> => {
    for (const listing of await host.firewallTables(family))
      if (listing.partial) await readByName(tableOf(host, listing));
  };
  // A failure is recorded like an answer, and met again by the trace that needs that part.
  await Promise.allSettled([
    ...families.flatMap((family) => [tables(family), host.routes(family), host.routingRules(family)]),
    host.ipsetNames().then((names) => Promise.allSettled(names.map((name) => host.ipset(name)))),
    host.forgetFirewall(),
    sysctls(),
  ]);
}
