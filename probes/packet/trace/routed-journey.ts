import { fromNumber } from '../../address.ts';
import type { Link } from '../../host/net/links.ts';
import type { Model } from '../model.ts';
import type { Hook } from '../packet.ts';
import type { Router } from '../route/router.ts';
import { routingRuleText } from '../route/text.ts';
import type { PacketState } from '../state.ts';
import { Balancer } from './balancer.ts';
import type { Decider } from './branch.ts';
import { Forwarding, type Routed } from './forwarding.ts';
import { Journey } from './journey.ts';
import { changing, noting, type OpenBranch, withStep } from './open-branch.ts';
import type { Walk } from './walk.ts';

/** The way of a packet through a node whose links, routes and sysctls are known. */
export class RoutedJourney extends Journey {
  readonly #model: Model;
  readonly #router: Router;
  readonly #links: Link[];
  readonly #forwarding: Forwarding;
  readonly #balancer: Balancer;

  constructor(walk: Walk, model: Model, router: Router, links: Link[]) {
    super(walk);
    this.#model = model;
    this.#router = router;
    this.#links = links;
    this.#forwarding = new Forwarding(model, router, links);
    this.#balancer = new Balancer(walk, model, router, (branch) => this.send(branch));
  }

  protected override async hook(hook: Hook, branches: OpenBranch[]): Promise<OpenBranch[]> {
    const [first] = branches;
    return first ? this.walk.hook(hook, branches, await this.#balancer.stages(hook, first.packet.reply)) : [];
  }

  override async receive(branch: OpenBranch): Promise<void> {
    const named = this.#links.find(({ name }) => name === branch.packet.in);
    const bridge = this.#links.find((link) => link.bridge && (link === named || link.name === named?.master));
    if (!bridge) return super.receive(branch);

    const onPort = changing(branch, { in: bridge.name, inPort: named === bridge ? branch.packet.inPort : named?.name });
    const off = await this.#bridgeSwitchOff(bridge, branch.packet);
    // br_netfilter hands the packet to the IP hooks at priority 0.
    for (const each of await this.walk.frames(
      ['prerouting'],
      [onPort],
      (priority) => off !== undefined || priority <= 0,
    ))
      await (off ? this.#unseenOnBridge(each, off) : this.#seenOnBridge(each));
  }

  /** Takes branches from port to port, as far as the `bridge` tables go. */
  #cross(branches: OpenBranch[], note = ''): Promise<OpenBranch[]> {
    const crossing = branches.map((each) =>
      withStep(changing(this.#withPort(each), { out: each.packet.in, bridge: 'crossing' }), {
        stage: 'bridge',
        depth: 0,
        source: each.packet.in ?? '',
        text: `the packet goes from port to port${note}`,
      }),
    );
    return this.walk.frames(['forward', 'postrouting'], crossing);
  }

  #withPort(branch: OpenBranch): OpenBranch {
    const { dst, family, outPort } = branch.packet;
    return changing(branch, { outPort: this.#model.portOf?.(fromNumber(dst, family)) ?? outPort });
  }

  async #unseenOnBridge(branch: OpenBranch, off: Decider): Promise<void> {
    if (!this.#isNeighbour(branch.packet)) {
      for (const each of await this.walk.frames(['input'], [branch])) await super.receive(each);
      return;
    }
    const crossed = await this.#cross([branch], ', unseen by netfilter');
    const { original, translated = original, virtual } = branch.packet;
    if (!virtual && translated.dst === original.dst && translated.dport === original.dport) {
      this.finish(crossed, 'left');
      return;
    }
    for (const each of crossed) {
      const blamed = noting(each, 'bridge', off, 'the reply is not translated back, so its receiver discards it');
      this.walk.end({ branch: blamed, verdict: 'drop', decidedBy: off, stack: [] });
    }
  }

  async #seenOnBridge(branch: OpenBranch): Promise<void> {
    const direct = this.#isNeighbour(branch.packet);
    const arrived = await this.walk.hook('ingress', [changing(branch, { bridge: 'arrived' })]);
    const translated = await this.walk.hook('prerouting', arrived);
    const passed = await this.walk.frames(['prerouting'], translated, (priority) => priority > 0);
    const crosses = await Promise.all(
      passed.map(async ({ packet }) => (packet.dst === branch.packet.dst ? direct : this.#isRoutedBack(packet))),
    );
    const routedBack = (each: OpenBranch): OpenBranch =>
      each.packet.dst === branch.packet.dst ? each : { ...each, route: this.#router.lookup(each.packet).route };
    await this.forward(await this.#cross(passed.filter((_, index) => crosses[index]).map(routedBack)));
    const others = passed.filter((_, index) => !crosses[index]);
    await this.dispatch(await this.walk.frames(['input'], others));
  }

  /** What the node routes to a bridge, the bridge sends as a frame of its own. */
  protected override async leave(branches: OpenBranch[]): Promise<void> {
    for (const branch of branches) {
      const { out, bridge } = branch.packet;
      const isSent = bridge !== 'crossing' && this.#links.some((link) => link.bridge && link.name === out);
      this.finish(
        isSent ? await this.walk.frames(['output', 'postrouting'], [this.#withPort(branch)]) : [branch],
        'left',
      );
    }
  }

  /** br_netfilter also bridges a packet whose new destination is routed back to the same bridge. */
  async #isRoutedBack(packet: PacketState): Promise<boolean> {
    const found = this.#router.lookup(packet);
    if (found.type !== 'unicast' || found.hops.some(({ device }) => device !== packet.in)) return false;
    // IPv4 checks forwarding and the source as part of that lookup. IPv6 would do so later.
    return packet.family === 'ipv6' || (await this.#forwarding.input(packet, found)).every((it) => 'fate' in it);
  }

  /** The sender shares a subnet with the destination, and so addresses its frame to that neighbour and not to the node. */
  #isNeighbour({ src, dst, in: bridge, direct: given }: PacketState): boolean {
    if (given !== undefined) return given;
    const [from, to] = [src, dst].map((address) => this.#router.inTable('main', address));
    const direct = to?.hops.some(({ device, gateway }) => device === bridge && gateway === undefined) ?? false;
    return direct && from === to && !this.#router.inTable('local', dst);
  }

  async #bridgeSwitchOff({ bridge }: Link, { family }: PacketState): Promise<Decider | undefined> {
    const path = `net/bridge/bridge-nf-call-${family === 'ipv4' ? 'iptables' : 'ip6tables'}`;
    // The file is missing until br_netfilter is loaded, and without that the bridge's own switch does nothing.
    const value = await this.#model.sysctl(path);
    const own = family === 'ipv4' ? bridge?.callsIptables : bridge?.callsIp6tables;
    if (value !== undefined && (value !== '0' || own)) return undefined;
    return {
      kind: 'sysctl',
      path,
      value: value ?? 'missing',
      needed: '1',
      why: 'netfilter does not see bridged packets',
    };
  }

  protected override async route(branch: OpenBranch, direction: 'input' | 'output'): Promise<OpenBranch[]> {
    const packet = { ...branch.packet, ...branch.packet.reroute };
    // IPVS finds the route to a real server by its address alone, as if the node were the sender.
    const isBalanced = direction === 'output' && packet.virtual && !packet.reply;
    const query = isBalanced ? { dst: packet.dst, mark: packet.reroute ? packet.mark : 0n } : packet;
    const found = this.#router.lookup(query);
    const rule = found.doubted;
    const other = rule && this.#router.lookup({ ...query, assume: true });
    const lookups = other && other.route !== found.route ? [found, other] : [found];
    const next: OpenBranch[] = [];
    for (const [outcome, lookup] of lookups.entries()) {
      let taken = branch;
      if (rule && lookups.length > 1) {
        const at = {
          kind: 'route',
          dst: fromNumber(packet.dst, packet.family),
          rule,
          text: routingRuleText(rule),
        } as const;
        taken = this.walk.assume(
          branch,
          { at, why: 'the routing rule depends on more than the packet' },
          rule,
          outcome,
        );
      }
      const results = await this.#forwarding[direction](packet, lookup);
      for (const [hop, result] of results.entries()) {
        const draws = results.length > 1 ? `${taken.draws} hop:${hop}` : taken.draws;
        next.push(...this.#follow({ ...taken, draws, route: lookup.route, routingRule: lookup.rule }, result));
      }
    }
    return next;
  }

  #follow(branch: OpenBranch, result: Routed): OpenBranch[] {
    const { by } = result;
    if ('verdict' in result) {
      const blamed = noting(branch, 'routing', by, by.kind === 'sysctl' ? by.why : undefined);
      const lost =
        result.verdict === 'unknown' && this.walk.assume(blamed, { at: by, why: 'such a route is not traced' }, by, 1);
      this.walk.end({ branch: lost || blamed, verdict: result.verdict, errno: result.errno, decidedBy: by, stack: [] });
      return [];
    }
    const out = result.fate === 'left' ? result.out : undefined;
    const next = noting(
      changing(branch, { out }),
      'routing',
      by,
      out === undefined ? 'for the node' : `leaves by ${out}`,
    );
    return [next.passed?.rank ? next : { ...next, passed: { decidedBy: by, stack: [], rank: 0 } }];
  }
}
