import type { Hook } from '../packet.ts';
import { isOnLoopback } from '../state.ts';
import type { Decider } from './branch.ts';
import { changing, merge, type OpenBranch, withStep } from './open-branch.ts';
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
      for (const passed of await this.hook('output', [routed])) {
        leaving.push(...(passed.packet.reroute ? await this.route(passed, 'output') : [passed]));
      }
    }
    const sent = await this.walk.hook('postrouting', leaving);
    await this.leave(sent.filter(({ packet }) => packet.out !== 'lo'));
    const looped = sent
      .filter(({ packet }) => packet.out === 'lo')
      .map((each) => changing(each, { in: 'lo', out: undefined, looped: true }));
    const back = await this.walk.hook('prerouting', await this.walk.hook('ingress', looped));
    this.finish(await this.hook('input', back), 'delivered');
  }

  async receive(branch: OpenBranch): Promise<void> {
    await this.dispatch(await this.walk.hook('prerouting', await this.walk.hook('ingress', [branch])));
  }

  /** One of the hooks in which IPVS may act too. */
  protected hook(hook: Hook, branches: OpenBranch[]): Promise<OpenBranch[]> {
    return this.walk.hook(hook, branches);
  }

  protected async dispatch(branches: OpenBranch[]): Promise<void> {
    const routed: OpenBranch[] = [];
    for (const branch of branches) routed.push(...(await this.route(branch, 'input')));
    const forwarded = merge(routed.filter(({ packet }) => packet.out !== undefined));
    const local = merge(routed.filter(({ packet }) => packet.out === undefined));
    this.finish(await this.hook('input', local), 'delivered');
    await this.forward(forwarded);
  }

  protected async forward(branches: OpenBranch[]): Promise<void> {
    await this.leave(await this.walk.hook('postrouting', await this.hook('forward', branches)));
  }

  protected leave(branches: OpenBranch[]): Promise<void> {
    this.finish(branches, 'left');
    return Promise.resolve();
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
