import { isSingle } from '../address.ts';
import type { Outline } from '../check.ts';
import type { Facts } from '../facts.ts';
import { links } from '../node/basics.ts';
import { bootSysctls } from '../node/sysctl/boot.ts';
import { aliasesOf } from '../node/sysctl/change.ts';
import { bridgeCallPaths, forwardingPaths, interfacePath } from '../node/sysctl/key.ts';
import { liveSysctls } from '../node/sysctl/live.ts';
import { sysctlName } from '../packet/trace/branch.ts';

const general = [
  ...Object.values(forwardingPaths),
  ...Object.values(bridgeCallPaths),
  'net/ipv4/ip_local_port_range',
  'net/ipv4/ip_local_reserved_ports',
  'net/ipv4/neigh/default/gc_thresh3',
  'net/ipv6/neigh/default/gc_thresh3',
  'net/ipv6/conf/all/disable_ipv6',
  'net/netfilter/nf_conntrack_max',
  'net/netfilter/nf_conntrack_tcp_be_liberal',
];
const perInterface = ['forwarding', 'rp_filter', 'route_localnet', 'accept_local'];

/** Pods' links come and go, and are told by having no address of the node's own. */
async function paths(facts: Facts): Promise<string[]> {
  const lasting = (await facts.get(links)).filter(({ kind, addresses }) =>
    addresses.some(({ cidr, scope }) => scope === 'global' && !(kind === 'veth' && isSingle(cidr))),
  );
  const devices = ['all', 'default', ...lasting.map(({ name }) => name)];
  return [...general, ...devices.flatMap((device) => perInterface.map((setting) => interfacePath(device, setting)))];
}

export const liveOutline: Outline = {
  name: 'sysctls',
  async lines(facts) {
    const live = await facts.get(liveSysctls);
    const line = async (path: string): Promise<string> =>
      `${sysctlName(path)} = ${(await live(path))?.replace(/\s+/g, ' ') ?? '(missing)'}`;
    return Promise.all((await paths(facts)).map(line));
  },
};

export const bootOutline: Outline = {
  name: 'sysctls at boot',
  async lines(facts) {
    const boot = await facts.get(bootSysctls);
    const winners = new Set((await paths(facts)).map((path) => boot.winner(aliasesOf(path))));
    return [...winners].flatMap((winner) => (winner ? [`${winner.file}: ${winner.text}`] : []));
  },
};
