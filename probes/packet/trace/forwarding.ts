import { fromNumber } from '../../address.ts';
import type { Link } from '../../host/net/links.ts';
import type { Model } from '../model.ts';
import { fixedType } from '../route/network.ts';
import type { Lookup, Router } from '../route/router.ts';
import { lookupText } from '../route/text.ts';
import { isOnLoopback, type PacketState } from '../state.ts';
import type { Decider } from './branch.ts';

/** What routing does with a packet. */
export type Routed =
  | { fate: 'delivered'; by: Decider }
  | { fate: 'left'; by: Decider; out: string | undefined }
  | { verdict: 'drop' | 'reject' | 'unknown'; by: Decider; errno?: string };

/** The errno of a sender on the node, and of one elsewhere that gets the ICMP error. A blackhole sends none. */
const refusals: Record<string, { own: string; ipv4?: string; ipv6?: string }> = {
  none: { own: 'ENETUNREACH', ipv4: 'ENETUNREACH', ipv6: 'ENETUNREACH' },
  unreachable: { own: 'EHOSTUNREACH', ipv4: 'EHOSTUNREACH', ipv6: 'ENETUNREACH' },
  prohibit: { own: 'EACCES', ipv4: 'EHOSTUNREACH', ipv6: 'EACCES' },
  blackhole: { own: 'EINVAL' },
};

/** Every IPv4 interface has these, and every snapshot holds them. */
export const ipv4Switches = ['forwarding', 'rp_filter', 'route_localnet', 'accept_local', 'src_valid_mark'];

const kernel = (text: string): Routed => ({ verdict: 'drop', by: { kind: 'kernel', text } });
const isLocal = (type: string): boolean => ['local', 'broadcast', 'anycast'].includes(type);

function routeDecider({ dst, family }: PacketState, found: Lookup): Decider {
  const address = fromNumber(dst, family);
  return { kind: 'route', dst: address, route: found.route, rule: found.rule, text: lookupText(found, address) };
}

function refused(packet: PacketState, found: Lookup, sentHere: boolean): Routed {
  const by = routeDecider(packet, found);
  // An unreachable rule reports the network, where an unreachable route reports the host.
  const refusal = refusals[found.type === 'unreachable' && !found.route ? 'none' : found.type];
  if (!refusal) return { verdict: 'unknown', by };
  const answer = refusal[packet.family];
  return { verdict: answer ? 'reject' : 'drop', by, errno: sentHere ? refusal.own : answer };
}

/** The kernel's decisions between the hooks: routes, and the sysctls that guard them. */
export class Forwarding {
  readonly #model: Model;
  readonly #router: Router;
  readonly #links: Link[];

  constructor(model: Model, router: Router, links: Link[]) {
    this.#model = model;
    this.#router = router;
    this.#links = links;
  }

  /** One result for each hop of the route. */
  async output(packet: PacketState, found: Lookup): Promise<Routed[]> {
    const by = routeDecider(packet, found);
    if (found.type === 'local' || found.type === 'anycast') return [{ fate: 'left', by, out: 'lo' }];
    if (found.hops.length === 0 || found.type in refusals) return [refused(packet, found, true)];
    return Promise.all(
      devicesOf(found).map(async (out): Promise<Routed> => {
        const leaks = packet.family === 'ipv4' && out !== 'lo' && isOnLoopback(packet, 'src');
        const blocked = leaks ? await this.#localnet(out, 'a loopback source may not leave the node') : undefined;
        return blocked ? { ...blocked, errno: 'EINVAL' } : { fate: 'left', by, out };
      }),
    );
  }

  async input(packet: PacketState, found: Lookup): Promise<Routed[]> {
    const device = packet.in ?? '';
    // A DHCP client's broadcast is delivered before its source is looked at.
    if (packet.family === 'ipv4' && packet.src === 0n && packet.dst === 0xffffffffn)
      return [{ fate: 'delivered', by: { kind: 'kernel', text: 'a broadcast is for the node' } }];
    const martian = await this.#martian(packet, device);
    if (martian) return [martian];
    const by = routeDecider(packet, found);
    if (fixedType(packet.dst, packet.family) === 'multicast')
      return [{ verdict: 'unknown', by: { kind: 'kernel', text: 'multicast is not traced' } }];
    if (isLocal(found.type) || fixedType(packet.dst, packet.family))
      return [(await this.#source(packet, device, undefined)) ?? { fate: 'delivered', by }];
    // IPv6 looks at its forwarding switch only once it has a route.
    if (found.type !== 'unicast' && packet.family === 'ipv6') return [refused(packet, found, false)];
    const off = await this.#forwardingOff(packet, device);
    if (off) return [off];
    if (found.type !== 'unicast') return [refused(packet, found, false)];
    if (packet.family === 'ipv6' && packet.src >> 118n === 0x3fan)
      return [kernel('a link-local source is not forwarded')];
    // What is forwarded to loopback comes back and is forwarded again, until its TTL is used up.
    const onward = (out: string | undefined): Routed =>
      out === 'lo' ? { verdict: 'reject', by, errno: 'EHOSTUNREACH' } : { fate: 'left', by, out };
    return Promise.all(devicesOf(found).map(async (out) => (await this.#source(packet, device, out)) ?? onward(out)));
  }

  async #forwardingOff({ family }: PacketState, device: string): Promise<Routed | undefined> {
    const off = (path: string): Routed => ({
      verdict: 'drop',
      by: { kind: 'sysctl', path, value: '0', needed: '1', why: `packets that arrive on ${device} are not forwarded` },
    });
    if (family === 'ipv6') {
      const all = 'net/ipv6/conf/all/forwarding';
      if ((await this.#number(all)) !== 0) return undefined;
      return (await this.#number(`net/ipv6/conf/${device}/force_forwarding`)) === 0 ? off(all) : undefined;
    }
    const own = `net/ipv4/conf/${device}/forwarding`;
    if ((await this.#number(own)) !== 0) return undefined;
    return off((await this.#number('net/ipv4/ip_forward')) === 0 ? 'net/ipv4/ip_forward' : own);
  }

  async #martian(packet: PacketState, device: string): Promise<Routed | undefined> {
    const side = (['dst', 'src'] as const).find((each) => isOnLoopback(packet, each));
    const name = side === 'dst' ? 'destination' : 'source';
    if (fixedType(packet.src, packet.family)) return kernel('the source is not the address of one machine');
    if (side === undefined) return undefined;
    const why = `a loopback ${name} may not arrive on ${device}`;
    return packet.family === 'ipv4' ? this.#localnet(device, why) : kernel(why);
  }

  async #localnet(device: string | undefined, why: string): Promise<(Routed & { verdict: 'drop' }) | undefined> {
    if (device === undefined || (await this.#either(device, 'route_localnet'))) return undefined;
    const path = `net/ipv4/conf/${device}/route_localnet`;
    return { verdict: 'drop', by: { kind: 'sysctl', path, value: '0', needed: '1', why } };
  }

  /** IPv4's check of the source, fib_validate_source. */
  async #source(packet: PacketState, device: string, out: string | undefined): Promise<Routed | undefined> {
    if (packet.family === 'ipv6') return undefined;
    const { src, dst, sport, dport, protocol } = packet;
    const mark = packet.mark && (await this.#either(device, 'src_valid_mark')) ? packet.mark : 0n;
    const ports = this.#router.readsPorts && { sport: dport, dport: sport, protocol };
    const back = this.#router.lookup({ dst: src, src: dst, ...ports, mark, in: out });
    const source = fromNumber(src, 'ipv4');
    if (back.type === 'broadcast') return kernel(`the source ${source} is a broadcast address`);
    if (back.type === 'local' && !(await this.#either(device, 'accept_local'))) {
      if (isOnLoopback(packet, 'src')) return kernel(`the source ${source} is the node's own`);
      const path = `net/ipv4/conf/${device}/accept_local`;
      const why = `the source ${source} is one of the node's own addresses`;
      return { verdict: 'drop', by: { kind: 'sysctl', path, value: '0', needed: '1', why } };
    }
    const routable = back.type === 'unicast' || back.type === 'local';
    if (routable && back.hops.some((hop) => hop.device === device)) return undefined;

    const paths = [device, 'all'].map((name) => `net/ipv4/conf/${name}/rp_filter`);
    const [own = 0, all = 0] = await Promise.all(paths.map((path) => this.#number(path)));
    // The higher value counts. Even the loose mode wants the way back to match on an interface without an address.
    const addressed = this.#links.some(
      ({ name, addresses }) => name === device && addresses.some(({ cidr }) => !cidr.includes(':')),
    );
    const looseWouldPass = routable && addressed;
    if (Math.max(own, all) === 0 || (Math.max(own, all) !== 1 && looseWouldPass)) return undefined;
    const way = routable
      ? `the way back to ${source} is by ${devicesOf(back).join(', ')}, not ${device}`
      : `there is no way back to ${source}`;
    const [path = '', value] = own === 0 ? [paths[1], all] : [paths[0], own];
    return {
      verdict: 'drop',
      by: { kind: 'sysctl', path, value: String(value), needed: looseWouldPass ? '2' : '0', why: way },
    };
  }

  async #either(device: string, name: string): Promise<boolean> {
    for (const where of ['all', device]) if ((await this.#number(`net/ipv4/conf/${where}/${name}`)) !== 0) return true;
    return false;
  }

  async #number(path: string): Promise<number> {
    const value = await this.#model.sysctl(path);
    // If one of these is missing, the interface itself has just gone.
    if (value === undefined && path.startsWith('net/ipv4/') && ipv4Switches.some((name) => path.endsWith(`/${name}`)))
      throw new Error(`/proc/sys/${path} does not exist`);
    return Number(value ?? 0);
  }
}

function devicesOf({ hops }: Lookup): (string | undefined)[] {
  return [...new Set(hops.map(({ device }) => device))];
}
