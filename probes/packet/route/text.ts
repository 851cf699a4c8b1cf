import { addressOf, isSingle, prefixOf } from '../../address.ts';
import type { Route, RoutingRule } from '../../host/net/routing.ts';
import type { Lookup } from './router.ts';

/** As `ip route` prints it. */
export function routeText({ type, dst, from, table, protocol, metric, prefsrc, hops }: Route): string {
  const word = (name: string, value: string | number | undefined | false): string[] =>
    value ? [name, String(value)] : [];
  return [
    ...(type === 'unicast' ? [] : [type]),
    prefixOf(dst) === 0 ? 'default' : isSingle(dst) ? addressOf(dst) : dst,
    ...word('from', from),
    ...hops.flatMap(({ gateway, device, flags }) => [
      ...(hops.length > 1 ? ['nexthop'] : []),
      ...word('via', gateway),
      ...word('dev', device),
      ...flags,
    ]),
    ...word('table', table !== 'main' && table),
    ...word('proto', protocol !== 'boot' && protocol),
    ...word('src', prefsrc),
    ...word('metric', metric),
  ].join(' ');
}

/** As `ip rule` prints it. */
export function routingRuleText(rule: RoutingRule): string {
  const hex = (value?: number): string | undefined => (value === undefined ? undefined : `0x${value.toString(16)}`);
  const ports = (range?: [number, number]): string | undefined => range && [...new Set(range)].join('-');
  const selectors = {
    from: rule.src ?? 'all',
    to: rule.dst,
    tos: rule.tos,
    fwmark: rule.fwmask === undefined ? hex(rule.fwmark) : [hex(rule.fwmark ?? 0), hex(rule.fwmask)].join('/'),
    iif: rule.iif,
    oif: rule.oif,
    ipproto: rule.ipproto,
    sport: ports(rule.sport),
    dport: ports(rule.dport),
  };
  return [
    `${rule.priority}:`,
    rule.not ? 'not' : undefined,
    ...Object.entries(selectors).map(([name, value]) => value && `${name} ${value}`),
    ...rule.others,
    rule.action,
    rule.table ?? rule.goto,
    rule.suppressPrefixLength === undefined ? undefined : `suppress_prefixlength ${rule.suppressPrefixLength}`,
  ]
    .filter((word) => word !== undefined)
    .join(' ');
}

export function lookupText({ route, rule }: Lookup, dst: string): string {
  if (route) return routeText(route);
  return rule ? routingRuleText(rule) : `no route to ${dst}`;
}
