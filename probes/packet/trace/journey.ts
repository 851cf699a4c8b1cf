import { fromNumber } from '../../address.ts';
import type { Link } from '../../host/net/links.ts';
import type { Model } from '../model.ts';
import type { Router } from '../route/router.ts';
import { routingRuleText } from '../route/text.ts';
import { isOnLoopback, type PacketState } from '../state.ts';
import type { Decider } from './branch.ts';
import { Forwarding, type Routed } from './forwarding.ts';
import { changing, merge, noting, type OpenBranch, withStep } from './open-branch.ts';
import type { Walk } from './walk.ts';

const unopposed: Decider = { kind: 'kernel', text: 'no rule stands in the way' };

/** A packet's way from hook to hook. This one has no routes, and takes the user's word for where the packet goes. */
export class Journey {
  protected readonly walk: Walk;
  readonly #givenOut: string | undefined;

  constructor(walk: Walk, givenOut?: string) {
    this.walk = walk;
    this.#givenOut = givenOut;
  }

  async send(branch: OpenBranch): Promise<void> {
    const leaving: OpenBranch[] = [];
    for (const routed of await this.route(branch, 'output')) {
      // The rest of the hook still sees the first route's interface, whatever a rule changes.
      for (const passed of await this.walk.hook('output', [routed])) {
        leaving.push(...(passed.packet.reroute ? await this.route(passed, 'output') : [passed]));
      }
    }
    const sent = await this.walk.hook('postrouting', leaving);
    this.finish(
      sent.filter(({ packet }) => packet.out !== 'lo'),
      'left',
    );
    const looped = sent
      .filter(({ packet }) => packet.out === 'lo')
      .map((each) => changing(each, { in: 'lo', out: undefined, looped: true }));
    const back = await this.walk.hook('prerouting', await this.walk.hook('ingress', looped));
    this.finish(await this.walk.hook('input', back), 'delivered');
  }

  async receive(branch: OpenBranch): Promise<void> {
    await this.dispatch(await this.walk.hook('prerouting', await this.walk.hook('ingress', [branch])));
  }

  protected async dispatch(branches: OpenBranch[]): Promise<void> {
    const routed: OpenBranch[] = [];
    for (const branch of branches) routed.push(...(await this.route(branch, 'input')));
    const forwarded = merge(routed.filter(({ packet }) => packet.out !== undefined));
    const local = merge(routed.filter(({ packet }) => packet.out === undefined));
    this.finish(await this.walk.hook('input', local), 'delivered');
    await this.forward(forwarded);
  }

  protected async forward(branches: OpenBranch[]): Promise<void> {
    this.finish(await this.walk.hook('postrouting', await this.walk.hook('forward', branches)), 'left');
  }

  protected finish(branches: OpenBranch[], fate: 'delivered' | 'left'): void {
    for (const branch of branches) {
      const { decidedBy = unopposed, stack = [], base } = branch.passed ?? {};
      this.walk.end({ branch, verdict: 'accept', fate, decidedBy, stack, base });
    }
  }

  /** Returns the branches that go on, with `out` set unless they are for the node. */
  protected route(branch: OpenBranch, direction: 'input' | 'output'): Promise<OpenBranch[]> {
    const { dst, original, rewrites } = branch.packet;
    const isLocal =
      isOnLoopback(branch.packet, 'dst') ||
      (direction === 'output' ? dst === original.src : rewrites.some(({ rule }) => rule.target === 'REDIRECT'));
    const out = isLocal ? (direction === 'output' ? 'lo' : undefined) : this.#givenOut;
    const text = out !== undefined ? `leaves by ${out}` : direction === 'input' ? 'is for the node' : 'leaves the node';
    const step = { stage: 'routing', depth: 0, source: 'assumed', text: `the packet ${text}` } as const;
    return Promise.resolve([withStep(changing(branch, { out }), step)]);
  }
}

/** The way of a packet through a node whose links, routes and sysctls are known. */
export class RoutedJourney extends Journey {
  readonly #model: Model;
  readonly #router: Router;
  readonly #links: Link[];
  readonly #forwarding: Forwarding;

  constructor(walk: Walk, model: Model, router: Router, links: Link[]) {
    super(walk);
    this.#model = model;
    this.#router = router;
    this.#links = links;
    this.#forwarding = new Forwarding(model, router, links);
  }

  override async receive(branch: OpenBranch): Promise<void> {
    const named = this.#links.find(({ name }) => name === branch.packet.in);
    const bridge = this.#links.find((link) => link.bridge && (link === named || link.name === named?.master));
    if (!bridge) return super.receive(branch);

    const onPort = changing(branch, { in: bridge.name, inPort: named === bridge ? branch.packet.inPort : named?.name });
    const off = await this.#bridgeSwitchOff(bridge, branch.packet);
    const direct = this.#isNeighbour(onPort.packet);
    if (off && !direct) return super.receive(onPort);
    const cross = (each: OpenBranch): OpenBranch =>
      withStep(changing(each, { out: bridge.name, bridge: 'crossing' }), {
        stage: 'bridge',
        depth: 0,
        source: bridge.name,
        text: `the packet goes from port to port${off ? ', unseen by netfilter' : ''}`,
      });
    if (off) {
      const { translated, original } = branch.packet;
      const needsNat = translated && (translated.dst !== original.dst || translated.dport !== original.dport);

      const blamed = noting(
        cross(onPort),
        'bridge',
        off,
        'the reply is not translated back, so its receiver discards it',
      );
      if (needsNat) this.walk.end({ branch: blamed, verdict: 'drop', decidedBy: off, stack: [] });
      else this.finish([cross(onPort)], 'left');
      return;
    }

    const arrived = await this.walk.hook('ingress', [changing(onPort, { bridge: 'arrived' })]);
    const passed = await this.walk.hook('prerouting', arrived);
    const crosses = await Promise.all(
      passed.map(async ({ packet }) => (packet.dst === branch.packet.dst ? direct : this.#isRoutedBack(packet))),
    );
    await this.forward(passed.filter((_, index) => crosses[index]).map(cross));
    await this.dispatch(passed.filter((_, index) => !crosses[index]));
  }

  /** br_netfilter also bridges a packet whose new destination is routed back to the same bridge. */
  async #isRoutedBack(packet: PacketState): Promise<boolean> {
    const found = this.#router.lookup(packet);
    if (found.type !== 'unicast' || found.hops.some(({ device }) => device !== packet.in)) return false;
    // IPv4 checks forwarding and the source as part of that lookup. IPv6 would do so later.
    return packet.family === 'ipv6' || (await this.#forwarding.input(packet, found)).every((it) => 'fate' in it);
  }

  /** The sender shares a subnet with the destination, and so addresses its frame to that neighbour and not to the node. */
  #isNeighbour({ src, dst, in: bridge }: PacketState): boolean {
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
    const found = this.#router.lookup(packet);
    const rule = found.doubted;
    const other = rule && this.#router.lookup({ ...packet, assume: true });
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
        next.push(...this.#follow({ ...taken, draws, route: lookup.route }, result));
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
