import * as z from 'zod';
import { type Family, isSingle } from '../../address.ts';
import { obtain } from '../../memoized.ts';
import { ToolError } from '../io/tool.ts';
import { Unchanged } from '../io/unchanged.ts';
import { digestOf } from './netlink.ts';
import { runJson, type Scope } from './run.ts';

export interface NextHop {
  device?: string;
  gateway?: string;
  /** `onlink`, `linkdown`, `dead`… */
  flags: string[];
}

export interface Route {
  /** `unicast`, `local`, `broadcast`, `blackhole`, `unreachable`, `prohibit`, `throw`… */
  type: string;
  /** Always a CIDR: the default route is 0.0.0.0/0 or ::/0. */
  dst: string;
  /** IPv6 only: the sources that it is for. */
  from?: string;
  /** `main`, `local`, `default`, or a number. */
  table: string;
  /** Who added it: `kernel`, `boot`, `bird`, `dhcp`, or a number. */
  protocol: string;
  scope: string;
  metric: number;
  prefsrc?: string;
  tos?: string;
  mtu?: number;
  /** Several for a multipath route, none for a blackhole. */
  hops: NextHop[];
}

export interface RoutingRule {
  priority: number;
  not: boolean;
  /** A CIDR, as is `dst`. */
  src?: string;
  dst?: string;
  iif?: string;
  oif?: string;
  fwmark?: number;
  fwmask?: number;
  ipproto?: string;
  sport?: [first: number, last: number];
  dport?: [first: number, last: number];
  tos?: string;
  /** Selectors that depend on more than the packet, such as `uid_start` and `l3mdev`. */
  others: string[];
  /** `lookup`, `goto`, `nop`, `blackhole`, `unreachable` or `prohibit`. */
  action: string;
  table?: string;
  goto?: number;
  suppressPrefixLength?: number;
}

export interface RoutingSource {
  /** Of every table, in the kernel's order. */
  routes(family: Family): Promise<Route[]>;
  routingRules(family: Family): Promise<RoutingRule[]>;
}

const text = z.string().optional();
const number = z.coerce.number().optional();

// These names come from files in /etc/iproute2, and an image may lack them or differ from the node.
const tableNames: Record<string, string> = { 253: 'default', 254: 'main', 255: 'local' };
const protocolNames: Record<string, string> = { 2: 'kernel', 3: 'boot', 4: 'static', 9: 'ra', 12: 'bird', 16: 'dhcp' };
const scopeNames: Record<string, string> = { 0: 'global', 253: 'link', 254: 'host' };
const routeTypes = 'none unicast local broadcast anycast multicast blackhole unreachable prohibit throw'.split(' ');
const ruleActions: Record<string, string> = { 6: 'blackhole', 7: 'unreachable', 8: 'prohibit' };

function cidr(address: string, family: Family, length?: number): string {
  if (address === 'default' || address === 'all') return family === 'ipv4' ? '0.0.0.0/0' : '::/0';
  return address.includes('/') ? address : `${address}/${length ?? (family === 'ipv4' ? 32 : 128)}`;
}

const hop = z.object({
  dev: text,
  gateway: text,
  via: z.object({ host: text }).optional(),
  flags: z.array(z.string()).default([]),
});

const routeList = z.array(
  hop.extend({
    type: z.string().default('unicast'),
    dst: z.string(),
    from: text,
    table: z.string().default('main'),
    protocol: z.string().default('boot'),
    scope: z.string().default('global'),
    metric: z.number().default(0),
    prefsrc: text,
    tos: text,
    metrics: z.array(z.object({ mtu: number.catch(undefined) })).optional(),
    nexthops: z.array(hop).optional(),
  }),
);

function toRoute(raw: z.infer<typeof routeList>[number], family: Family): Route {
  return {
    type: routeTypes[Number(raw.type)] ?? raw.type,
    dst: cidr(raw.dst, family),
    from: raw.from === undefined ? undefined : cidr(raw.from, family),
    table: tableNames[raw.table] ?? raw.table,
    protocol: protocolNames[raw.protocol] ?? raw.protocol,
    scope: scopeNames[raw.scope] ?? raw.scope,
    metric: raw.metric,
    prefsrc: raw.prefsrc,
    tos: raw.tos,
    ...(raw.metrics?.[0]?.mtu !== undefined && { mtu: raw.metrics[0].mtu }),
    hops: (raw.nexthops ?? (raw.dev === undefined ? [] : [raw])).map(({ dev, gateway, via, flags }) => ({
      device: dev,
      gateway: gateway ?? via?.host,
      flags,
    })),
  };
}

const ruleList = z.array(
  z.looseObject({
    priority: z.number(),
    src: text,
    srclen: number,
    dst: text,
    dstlen: number,
    iif: text,
    oif: text,
    fwmark: number,
    fwmask: number,
    ipproto: text,
    sport: number,
    sport_start: number,
    sport_end: number,
    dport: number,
    dport_start: number,
    dport_end: number,
    tos: text,
    action: text,
    table: text,
    goto: number.catch(undefined),
    suppress_prefixlen: number,
  }),
);

const otherSelectors = [
  'uid_start',
  'l3mdev',
  'tun_id',
  'suppress_ifgroup',
  'dscp',
  'flowlabel',
  'sport_mask',
  'dport_mask',
];

function toRule(raw: z.infer<typeof ruleList>[number], family: Family): RoutingRule {
  const prefix = (address?: string, length?: number): string | undefined =>
    address === undefined || address === 'all' || length === 0 ? undefined : cidr(address, family, length);
  const ports = (first?: number, last = first): [number, number] | undefined =>
    first === undefined || last === undefined ? undefined : [first, last];
  const named = raw.action === undefined ? undefined : (ruleActions[raw.action] ?? raw.action);
  return {
    priority: raw.priority,
    not: 'not' in raw,
    src: prefix(raw.src, raw.srclen),
    dst: prefix(raw.dst, raw.dstlen),
    iif: raw.iif,
    oif: raw.oif,
    fwmark: raw.fwmark,
    fwmask: raw.fwmask,
    ipproto: raw.ipproto?.replace('ipproto-', ''),
    sport: ports(raw.sport ?? raw.sport_start, raw.sport_end),
    dport: ports(raw.dport ?? raw.dport_start, raw.dport_end),
    tos: raw.tos,
    others: otherSelectors.filter((key) => key in raw),
    action: named ?? ('goto' in raw ? 'goto' : 'nop' in raw ? 'nop' : 'lookup'),
    table: raw.table === undefined ? undefined : (tableNames[raw.table] ?? raw.table),
    goto: raw.goto,
    suppressPrefixLength: raw.suppress_prefixlen,
  };
}

/** What a kernel without policy routing does. */
const fixedRules: RoutingRule[] = [
  { priority: 0, not: false, others: [], action: 'lookup', table: 'local' },
  { priority: 32766, not: false, others: [], action: 'lookup', table: 'main' },
];

/** More would not fit in the agent's memory limit. */
const LIMIT = { mib: 10, about: '150,000 routes' };

const [GET_ROUTE, GET_RULE] = [26, 34];

/** A hash of the routes and routing rules of every family. */
export const routingVersion = (scope: Scope): Promise<string> =>
  digestOf(scope, 'route', [GET_ROUTE, GET_RULE], Buffer.alloc(12));

export function routingSource(): (scope: Scope) => RoutingSource {
  const memory = new Map<string, Unchanged>();
  return (scope) => {
    const ip = <T>(family: Family, args: string[], schema: z.ZodType<T>): Promise<T> =>
      runJson(scope, 'ip', ['-j', '-N', family === 'ipv4' ? '-4' : '-6', ...args], schema, LIMIT);

    /** What has not changed is given again as the same array, so that all that was worked out from it can be kept too. */
    function kept<T>(family: Family, type: number, read: () => Promise<T>): Promise<T> {
      if (scope.netns !== undefined) return read();
      const header = Buffer.concat([Buffer.of(family === 'ipv4' ? 2 : 10)], 12);
      const unchanged = obtain(memory, `${family} ${type}`, () => new Unchanged());
      return unchanged.reading(() => digestOf(scope, 'route', [type], header))('', read);
    }

    async function routes(family: Family): Promise<Route[]> {
      return (await ip(family, ['route', 'show', 'table', 'all'], routeList)).map((route) => toRoute(route, family));
    }
    /** Until a rule is first added, a newer kernel keeps the local and the main table as one, and needs only one rule for both. */
    async function missesNoRule(listed: RoutingRule[]): Promise<boolean> {
      const left = listed.map(({ table }) => table).join();
      if (left !== 'local,default' && left !== 'main,default') return false;
      const [all, lacksLocal] = [await routes('ipv4'), left === 'main,default'];
      const address = lacksLocal
        ? all.find(({ table, type, dst }) => table === 'local' && type === 'local' && isSingle(dst))?.dst
        : all.find(({ table, hops }) => table === 'main' && hops[0]?.gateway)?.hops[0]?.gateway;
      if (address === undefined) return false;
      const found = await ip('ipv4', ['route', 'get', address], routeList).catch(() => []);
      return found.some((route) => (toRoute(route, 'ipv4').type === 'local') === lacksLocal);
    }
    async function rules(family: Family): Promise<RoutingRule[]> {
      try {
        const listed = (await ip(family, ['rule', 'show'], ruleList)).map((rule) => toRule(rule, family));
        return family === 'ipv4' && (await missesNoRule(listed)) ? fixedRules : listed;
      } catch (error) {
        if (error instanceof ToolError && /not supported/i.test(error.stderr)) return fixedRules;
        throw error;
      }
    }
    return {
      routes: (family) => kept(family, GET_ROUTE, () => routes(family)),
      routingRules: (family) => kept(family, GET_RULE, () => rules(family)),
    };
  };
}
