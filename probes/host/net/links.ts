import * as z from 'zod';
import { runJson, type Scope } from './run.ts';

export interface Link {
  name: string;
  index: number;
  /** `veth`, `bridge`, `vxlan` and so on. A physical card and loopback have none. */
  kind?: string;
  /** Set up by an administrator, with or without a carrier. */
  up: boolean;
  carrier: boolean;
  mtu: number;
  mac?: string;
  /** The bridge or bond that it is a port of. */
  master?: string;
  /** `cidr` is the address with its prefix length: 10.244.1.1/24. */
  addresses: { cidr: string; scope: string }[];
  /** For VXLAN and other tunnels. */
  tunnel?: { id?: number; port?: number; local?: string; remote?: string; device?: string };
  /** For a veth whose other end is in another namespace: the index that it has there. */
  peer?: number;
  /** For a port of a bridge. In hairpin mode a frame may leave by the port that it came in by. */
  port?: { hairpin: boolean; state: string; isolated: boolean };
  promiscuous?: boolean;
  /** The kernel looks for no neighbours on it. */
  noArp?: boolean;
  /** A bridge's own switches, which work beside the bridge-nf-call sysctls. */
  bridge?: { callsIptables: boolean; callsIp6tables: boolean };
}

export interface Neighbour {
  address: string;
  device: string;
  mac?: string;
  states: string[];
}

/** An entry of a VXLAN link's forwarding database: frames for `mac` go to the node at `remote`. */
export interface TunnelEndpoint {
  mac: string;
  remote: string;
  /** Where the entry has its own, in place of the link's. */
  port?: number;
  vni?: number;
}

/** An entry of a bridge's forwarding database that the bridge never corrects: frames for `mac` leave by `port`. */
export interface PinnedMac {
  mac: string;
  port: string;
}

export interface LinkSource {
  links(): Promise<Link[]>;
  neighbours(): Promise<Neighbour[]>;
  tunnelEndpoints(device: string): Promise<TunnelEndpoint[]>;
  pinnedMacs(bridge: string): Promise<PinnedMac[]>;
}

// The same key has another type under another kind of link.
const number = z.number().optional().catch(undefined);
const text = z.string().optional().catch(undefined);

const flag = z.boolean().catch(false);

const tunnelKinds = ['vxlan', 'geneve', 'ipip', 'ip6tnl', 'gre', 'wireguard'];

const link = z
  .object({
    ifname: z.string(),
    ifindex: z.number(),
    flags: z.array(z.string()),
    mtu: z.number(),
    address: text,
    master: text,
    link_index: number,
    promiscuity: number,
    addr_info: z.array(z.object({ local: text, prefixlen: number, scope: text })).default([]),
    linkinfo: z
      .object({
        info_kind: text,
        info_slave_kind: text,
        info_slave_data: z.object({ hairpin: flag, state: text, isolated: flag }).optional(),
        info_data: z
          .object({
            id: number,
            port: number,
            local: text,
            local6: text,
            remote: text,
            remote6: text,
            link: text,
            nf_call_iptables: number,
            nf_call_ip6tables: number,
          })
          .optional(),
      })
      .optional(),
  })
  .transform((raw): Link => {
    const {
      info_kind: kind,
      info_data: data = {},
      info_slave_kind: masterKind,
      info_slave_data: port,
    } = raw.linkinfo ?? {};
    return {
      name: raw.ifname,
      index: raw.ifindex,
      kind,
      up: raw.flags.includes('UP'),
      carrier: raw.flags.includes('LOWER_UP'),
      mtu: raw.mtu,
      mac: raw.address,
      master: raw.master,
      addresses: raw.addr_info.flatMap(({ local, prefixlen, scope = 'global' }) =>
        local === undefined || prefixlen === undefined ? [] : [{ cidr: `${local}/${prefixlen}`, scope }],
      ),
      ...(tunnelKinds.includes(kind ?? '') && {
        tunnel: {
          id: data.id,
          port: data.port,
          local: data.local ?? data.local6,
          remote: data.remote ?? data.remote6,
          device: data.link,
        },
      }),
      ...(raw.link_index !== undefined && { peer: raw.link_index }),
      ...(masterKind === 'bridge' && port && { port: { ...port, state: port.state ?? 'forwarding' } }),
      ...(Boolean(raw.promiscuity) && { promiscuous: true }),
      ...(raw.flags.includes('NOARP') && { noArp: true }),
      ...(kind === 'bridge' && {
        bridge: { callsIptables: data.nf_call_iptables === 1, callsIp6tables: data.nf_call_ip6tables === 1 },
      }),
    };
  });

const links = z.array(link);
const neighbours = z.array(
  z
    .object({ dst: z.string(), dev: z.string(), lladdr: text, state: z.array(z.string()).default([]) })
    .transform(({ dst, dev, lladdr, state }): Neighbour => ({ address: dst, device: dev, mac: lladdr, states: state })),
);
const forwardingEntries = z.array(z.object({ mac: z.string(), dst: text, port: number, vni: number }));
const bridgeEntries = z.array(
  z.object({ mac: z.string(), ifname: z.string(), flags: z.array(z.string()).default([]) }),
);

export function linkSource(scope: Scope): LinkSource {
  return {
    links: () => runJson(scope, 'ip', ['-j', '-d', 'address', 'show'], links),
    neighbours: () => runJson(scope, 'ip', ['-j', 'neighbour', 'show'], neighbours),
    async tunnelEndpoints(device) {
      const entries = await runJson(scope, 'bridge', ['-j', 'fdb', 'show', 'dev', device], forwardingEntries);
      return entries.flatMap(({ dst, ...entry }) => (dst === undefined ? [] : [{ ...entry, remote: dst }]));
    },
    async pinnedMacs(bridge) {
      const entries = await runJson(
        scope,
        'bridge',
        ['-j', 'fdb', 'show', 'br', bridge, 'state', 'static'],
        bridgeEntries,
      );
      // Any other static entry moves to the port on which the address is next seen.
      return entries.flatMap(({ mac, ifname, flags }) => (flags.includes('sticky') ? [{ mac, port: ifname }] : []));
    },
  };
}
