// Models for tests that need no kernel: a stand-in node with an uplink and a pod bridge, and rules given as text.
import { hostFrom } from '../../probes/host/intercept.ts';
import { modelOf } from '../../probes/packet/load.ts';

const link = (name, cidr, more = {}) => ({
  name,
  up: true,
  addresses: cidr ? [{ cidr, scope: 'global' }] : [],
  ...more,
});
export const route = (dst, device, more = {}) => ({
  ...{ type: 'unicast', dst, table: 'main', protocol: 'boot', scope: 'global', metric: 0 },
  hops: device ? [{ device, gateway: more.gateway, flags: [] }] : [],
  ...more,
});
export const lookup = (priority, table, more = {}) => ({
  priority,
  not: false,
  others: [],
  action: 'lookup',
  table,
  ...more,
});
const local = (dst, device) => route(dst, device, { type: 'local', table: 'local' });

/** `tables` holds each iptables table's lines by its name. */
export function stagedModel({
  tables = {},
  sysctls = {},
  routes = [],
  rules = [],
  host = {},
  address = '192.0.2.10',
} = {}) {
  const answers = {
    firewallTables: (family) =>
      family === 'ipv4'
        ? Object.entries(tables).map(([table, lines]) => ({
            store: 'iptables-nft',
            family: 'ip',
            table,
            text: lines.join('\n'),
          }))
        : [],
    links: () => [
      link('lo'),
      link('eth0', `${address}/24`),
      link('cni0', '10.244.1.1/24', { kind: 'bridge', bridge: {} }),
      link('veth1', undefined, { master: 'cni0' }),
    ],
    routes: (family) =>
      family === 'ipv6'
        ? []
        : [
            ...routes,
            ...[local('127.0.0.0/8', 'lo'), local(`${address}/32`, 'eth0'), local('10.244.1.1/32', 'cni0')],
            ...[
              route('0.0.0.0/0', 'eth0', { gateway: '192.0.2.1' }),
              route('192.0.2.0/24', 'eth0', { prefsrc: address }),
              route('10.244.1.0/24', 'cni0'),
            ],
          ],
    routingRules: () => [lookup(0, 'local'), ...rules, lookup(32766, 'main')],
    sysctl: (path) => (path in sysctls ? sysctls[path] : /forward|bridge-nf/.test(path) ? '1' : '0'),
    forgetFirewall: () => undefined,
    ipset: () => undefined,
    networkStatistics: () => undefined,
    ...host,
  };
  return modelOf(hostFrom(async (method, args) => answers[method](...args)));
}

export const podToPeer = { src: '10.244.1.5', dst: '10.244.2.7', protocol: 'tcp', dport: 80, in: 'veth1' };
