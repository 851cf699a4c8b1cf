import { addressOf, bitsOf, type Family, familyOf, prefixOf, toNumber } from '../../address.ts';
import type { NextHop, Route, RoutingRule } from '../../host/net/routing.ts';
import { obtain, whileSame } from '../../memoized.ts';
import type { Model } from '../model.ts';
import { protocolNumber } from '../state.ts';
import { addressRange } from '../value.ts';

interface Query {
  dst: bigint;
  src?: bigint;
  /** The interface that the packet arrived on. Without it, the node sends the packet. */
  in?: string;
  /** `undefined` when it is not known. */
  mark: bigint | undefined;
  protocol?: number;
  sport?: number;
  dport?: number;
  /** What to take for a rule's selector that cannot be known. */
  assume?: boolean;
}

export interface Lookup {
  /** The route's type, the rule's action where that ends the lookup, or `none`. */
  type: string;
  route?: Route;
  rule?: RoutingRule;
  /** The route's hops that are alive. */
  hops: NextHop[];
  /** A rule on the way that was decided by `assume`. */
  doubted?: RoutingRule;
}

function within(cidr: string | undefined, address: bigint): boolean {
  const range = cidr === undefined ? undefined : addressRange(cidr);
  return !range || (range.first <= address && address <= range.last);
}

const refusing = ['blackhole', 'unreachable', 'prohibit'];
const alive = (route: Route): NextHop[] => route.hops.filter(({ flags }) => !flags.includes('dead'));

/** One table's routes by the length of their prefix, the longest first, and then by their network. */
type RouteTable = [hostBits: bigint, byNetwork: Map<bigint, Route[]>][];

const sourceBits = ({ from }: Route): number => (from === undefined ? 0 : prefixOf(from));

const tablesOf = whileSame((routes: Route[]): Map<string, RouteTable> => {
  const tables = new Map<string, Map<number, Map<bigint, Route[]>>>();
  for (const route of routes) {
    // The traced packets carry no type of service.
    if (route.tos !== undefined) continue;
    const hostBits = bitsOf(familyOf(route.dst)) - prefixOf(route.dst);
    const lengths = obtain(tables, route.table, () => new Map<number, Map<bigint, Route[]>>());
    const networks = obtain(lengths, hostBits, () => new Map<bigint, Route[]>());
    const network = toNumber(addressOf(route.dst)) >> BigInt(hostBits);
    const others = networks.get(network);
    networks.set(
      network,
      others ? [...others, route].sort((a, b) => sourceBits(b) - sourceBits(a) || a.metric - b.metric) : [route],
    );
  }
  const sorted = (lengths: Map<number, Map<bigint, Route[]>>): RouteTable =>
    [...lengths].sort(([a], [b]) => a - b).map(([hostBits, networks]) => [BigInt(hostBits), networks]);
  return new Map([...tables].map(([name, lengths]) => [name, sorted(lengths)]));
});

/** One family's rules and routes, and the kernel's way through them. */
export class Router {
  readonly #rules: RoutingRule[];
  readonly #tables: Map<string, RouteTable>;

  constructor(routes: Route[], rules: RoutingRule[]) {
    this.#rules = rules;
    this.#tables = tablesOf(routes);
  }

  /** The kernel takes a received packet's protocol and ports out for routing only when a rule for such packets asks. */
  get readsPorts(): boolean {
    return this.#rules.some(
      ({ iif, ipproto, sport, dport }) => iif !== 'lo' && (ipproto ?? sport ?? dport) !== undefined,
    );
  }

  inTable(table: string, dst: bigint, src = 0n): Route | undefined {
    const isUsable = (route: Route): boolean =>
      within(route.from, src) && (route.hops.length === 0 || alive(route).length > 0);
    for (const [hostBits, networks] of this.#tables.get(table) ?? []) {
      const found = networks.get(dst >> hostBits)?.find(isUsable);
      if (found) return found;
    }
    return undefined;
  }

  lookup(query: Query): Lookup {
    let doubted: RoutingRule | undefined;
    let skipTo = 0;
    for (const rule of this.#rules) {
      if (rule.priority < skipTo) continue;
      const selected = this.#selects(rule, query);
      if (selected === undefined) doubted ??= rule;
      if ((selected ?? query.assume ?? false) === rule.not || rule.action === 'nop') continue;
      if (rule.action === 'goto') {
        // A goto whose target does not exist does nothing.
        if (this.#rules.some(({ priority }) => priority === rule.goto)) skipTo = rule.goto ?? 0;
        continue;
      }
      if (rule.action !== 'lookup') return { type: rule.action, rule, hops: [], doubted };
      const route = this.inTable(rule.table ?? '', query.dst, query.src);
      if (!route || route.type === 'throw') continue;
      // The kernel reports a blackhole before it thinks of suppressing it.
      if (!refusing.includes(route.type) && prefixOf(route.dst) <= (rule.suppressPrefixLength ?? -1)) continue;
      return { type: route.type, route, rule, hops: alive(route), doubted };
    }
    return { type: 'none', hops: [], doubted };
  }

  #selects(rule: RoutingRule, query: Query): boolean | undefined {
    const { fwmark = 0, fwmask = fwmark === 0 ? 0 : 0xffffffff } = rule;
    const port = (range: [number, number] | undefined, value = 0): boolean =>
      !range || (range[0] <= value && value <= range[1]);
    const certain =
      within(rule.src, query.src ?? 0n) &&
      within(rule.dst, query.dst) &&
      (rule.iif === undefined || rule.iif === (query.in ?? 'lo')) &&
      // Only a socket that is bound to an interface has one before it is routed.
      rule.oif === undefined &&
      rule.tos === undefined &&
      !rule.others.includes('l3mdev') &&
      ((Number(query.mark ?? fwmark) ^ fwmark) & fwmask) === 0 &&
      (rule.ipproto === undefined || protocolNumber(rule.ipproto) === query.protocol) &&
      port(rule.sport, query.sport) &&
      port(rule.dport, query.dport);
    const open = rule.others.length > 0 || (query.mark === undefined && fwmask !== 0);
    return certain && open ? undefined : certain;
  }
}

export async function routerOf(model: Model, family: Family): Promise<Router> {
  return new Router(...(await Promise.all([model.routes(family), model.routingRules(family)])));
}
