import { type Family, familyOf } from '../../address.ts';
import { defineFact } from '../../facts.ts';
import type { Link } from '../../host/net/links.ts';
import { links } from '../basics.ts';

export interface Tunnel {
  link: Link;
  kind: 'vxlan' | 'geneve' | 'ipip' | 'wireguard' | 'udp';
  /** Of the outer packets, as are `port` and `family`. `ipip` is IP protocol 4. */
  protocol: 'udp' | 'ipip';
  port?: number;
  family: Family;
  overhead: number;
}

/** What an outer IPv6 header takes beyond an IPv4 one. */
export const IPV6_EXTRA = 20;

/** Bytes that each adds over IPv4. */
const overheads: Record<Tunnel['kind'], number> = { vxlan: 50, geneve: 50, ipip: 20, wireguard: 60, udp: 28 };

interface KnownTunnel {
  link: RegExp;
  /** The networks that make it. */
  of: string[];
  kind: Tunnel['kind'];
  /** For a link that does not tell its own. */
  port?: number;
  family?: Family;
  /** It also exists where it carries nothing, so only a route shows that it is in use. */
  mayIdle?: boolean;
}

const flannel = ['flannel', 'canal'];
const ovs = ['ovn', 'kube-ovn', 'antrea', 'openshift-sdn'];

const knownTunnels: KnownTunnel[] = [
  { link: /^flannel\.\d+$/, of: flannel, kind: 'vxlan', port: 8472 },
  { link: /^flannel-v6\.\d+$/, of: flannel, kind: 'vxlan', port: 8472, family: 'ipv6' },
  { link: /^flannel-wg$/, of: flannel, kind: 'wireguard', port: 51820 },
  { link: /^flannel-wg-v6$/, of: flannel, kind: 'wireguard', port: 51821, family: 'ipv6' },
  { link: /^flannel\.ipip$/, of: flannel, kind: 'ipip' },
  { link: /^flannel0$/, of: flannel, kind: 'udp', port: 8285 },
  { link: /^tunl0$/, of: ['calico'], kind: 'ipip', mayIdle: true },
  { link: /^vxlan\.calico$/, of: ['calico'], kind: 'vxlan', port: 4789, mayIdle: true },
  { link: /^vxlan-v6\.calico$/, of: ['calico'], kind: 'vxlan', port: 4789, family: 'ipv6', mayIdle: true },
  { link: /^wireguard\.cali$/, of: ['calico'], kind: 'wireguard', port: 51820, mayIdle: true },
  { link: /^wg-v6\.cali$/, of: ['calico'], kind: 'wireguard', port: 51821, family: 'ipv6', mayIdle: true },
  { link: /^cilium_vxlan$/, of: ['cilium'], kind: 'vxlan', port: 8472 },
  { link: /^cilium_geneve$/, of: ['cilium'], kind: 'geneve', port: 6081 },
  { link: /^cilium_wg0$/, of: ['cilium'], kind: 'wireguard', port: 51871 },
  { link: /^vxlan-6784$/, of: ['weave'], kind: 'vxlan', port: 6784 },
  { link: /^genev_sys_\d+$/, of: ovs, kind: 'geneve', port: 6081 },
  { link: /^vxlan_sys_\d+$/, of: ovs, kind: 'vxlan', port: 4789 },
];

export interface TunnelLink {
  tunnel: Tunnel;
  known?: KnownTunnel;
}

/** Every tunnel that is up, whoever made it. */
export const tunnelLinks = defineFact(async (_, facts): Promise<TunnelLink[]> =>
  (await facts.get(links)).flatMap((link) => {
    const known = knownTunnels.find((candidate) => candidate.link.test(link.name));
    const kind = known?.kind ?? (['vxlan', 'geneve', 'ipip'] as const).find((name) => name === link.kind);
    if (!kind || !link.up) return [];
    const local = link.tunnel?.local;
    const family = local === undefined || local === 'any' ? (known?.family ?? 'ipv4') : familyOf(local);
    const overhead = overheads[kind] + (family === 'ipv6' ? IPV6_EXTRA : 0);
    const outer =
      kind === 'ipip' ? { protocol: kind } : { protocol: 'udp' as const, port: link.tunnel?.port ?? known?.port };
    return [{ known, tunnel: { link, kind, family, overhead, ...outer } }];
  }),
);
