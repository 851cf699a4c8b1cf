import { LimitPassed, limits, RulesChanged } from '../limits.ts';
import type { Model } from '../model.ts';
import type { Hook } from '../packet.ts';
import type { Queues } from '../queue.ts';
import { type BaseChain, chainLabel, type Rule, type Table } from '../rule.ts';
import { reversed } from '../state.ts';
import type { Network, View } from '../statement.ts';
import { apply, endpointText, type Result, resultKey } from './apply.ts';
import { type Decider, describe, type Doubt } from './branch.ts';
import { candidates } from './candidates.ts';
import { changing, type Decision, type EndedBranch, merge, noting, type OpenBranch, withStep } from './open-branch.ts';
import { Sets } from './sets.ts';

const CONNTRACK_PRIORITY = -200;

/** All NAT chains run at these priorities. A chain's own priority only orders it among the other NAT chains. */
const natPriority: Partial<Record<Hook, number>> = { prerouting: -100, output: -100, input: 100, postrouting: 100 };

/** Something that runs in a hook. It returns the branches that go on. */
export interface Stage {
  priority: number;
  run: (live: OpenBranch[]) => Promise<OpenBranch[]>;
}

interface Place {
  table: Table;
  base: BaseChain;
  stack: Rule[];
}

/** Ranks an acceptance as the reason to show: a filter's rule first, then a filter's policy, then any other chain. */
function rank({ type, hook, store, table }: BaseChain, byRule: boolean): number {
  const filters = type === 'filter' && ['input', 'forward', 'output'].includes(hook);
  return filters && (store === 'nftables' || table === 'filter') ? 1 + Number(byRule) : 0;
}

function passing(branch: OpenBranch, decision: Decision & { base: BaseChain }): OpenBranch {
  const own = rank(decision.base, decision.decidedBy.kind === 'rule');
  return own > 0 && own >= (branch.passed?.rank ?? 0) ? { ...branch, passed: { ...decision, rank: own } } : branch;
}

/** Takes branches through netfilter's hooks. Those that end there are collected in `endings`. */
export class Walk {
  readonly endings: EndedBranch[] = [];
  /** Every doubt that parted branches. */
  readonly doubts: Doubt[] = [];

  readonly #model: Model;
  readonly #tables: Table[];
  readonly #network: Network;
  readonly #sets: Sets;
  readonly #drawIds = new Map<Rule, number>();
  #queues: Queues | undefined;
  #tried = 0;
  #matched = 0;

  constructor(model: Model, tables: Table[], network: Network) {
    this.#model = model;
    this.#tables = tables;
    this.#network = network;
    this.#sets = new Sets(model);
  }

  #places(hook: Hook, ofBridge: boolean): Place[] {
    return this.#tables
      .filter(({ family }) => (family === 'bridge') === ofBridge)
      .flatMap((table) =>
        table.baseChains.filter((base) => base.hook === hook).map((base) => ({ table, base, stack: [] })),
      )
      .sort((a, b) => a.base.priority - b.base.priority);
  }

  /** Returns the branches that the `bridge` tables let through at these hooks. */
  async frames(hooks: Hook[], branches: OpenBranch[], runs?: (priority: number) => boolean): Promise<OpenBranch[]> {
    let live = branches;
    for (const place of hooks.flatMap((hook) => this.#places(hook, true)))
      if (runs?.(place.base.priority) ?? true) live = await this.#baseChain(place, live);
    return live;
  }

  /** Returns the branches that the hook lets through. */
  async hook(hook: Hook, branches: OpenBranch[], others: Stage[] = []): Promise<OpenBranch[]> {
    const chains = this.#places(hook, false);
    const stages = chains
      .filter(({ base }) => base.type !== 'nat')
      .map((place) => ({
        priority: place.base.priority,
        run: (live: OpenBranch[]) =>
          place.base.type === 'route'
            ? watching('mark', live, (some) => this.#baseChain(place, some))
            : this.#baseChain(place, live),
      }));
    if (hook === 'prerouting' || hook === 'output')
      stages.push({ priority: CONNTRACK_PRIORITY, run: (live) => Promise.resolve(live.map(track)) });
    const priority = natPriority[hook];
    const natChains = chains.filter(({ base }) => base.type === 'nat');
    const nat = (live: OpenBranch[]): Promise<OpenBranch[]> => this.#nat(hook, natChains, live);
    if (priority !== undefined)
      stages.push({ priority, run: (live) => (hook === 'output' ? watching('dst', live, nat) : nat(live)) });

    let live = branches;
    for (const { run } of [...stages, ...others].sort((a, b) => a.priority - b.priority))
      if (live.length > 0) live = await run(live);
    return live;
  }

  /** Only a connection's first packet meets the NAT chains, and only until one of them translates it. */
  async #nat(hook: Hook, places: Place[], branches: OpenBranch[]): Promise<OpenBranch[]> {
    const kind = hook === 'prerouting' || hook === 'output' ? 'dnat' : 'snat';
    const isOpen = ({ packet }: OpenBranch): boolean =>
      packet.state === 'new' &&
      !packet.looped &&
      !(kind === 'dnat' && packet.virtual) &&
      !packet.rewrites.some((rewrite) => rewrite.kind === kind);
    let live = branches;
    for (const place of places)
      live = [...live.filter((branch) => !isOpen(branch)), ...(await this.#baseChain(place, live.filter(isOpen)))];
    return live.map((branch) => (branch.packet.state === 'established' ? translateBack(branch, hook, kind) : branch));
  }

  async #baseChain(place: Place, branches: OpenBranch[]): Promise<OpenBranch[]> {
    const { base } = place;
    const isElsewhere = ({ packet }: OpenBranch): boolean =>
      base.hook === 'ingress' &&
      !(base.devices ?? []).some((device) => device === packet.in || device === packet.inPort);
    const live = branches.filter((branch) => !isElsewhere(branch));
    if (live.length === 0) return branches;
    const accepted = branches.filter(isElsewhere);
    const decision = { decidedBy: { kind: 'policy', chain: base }, stack: [], base } satisfies Decision;
    for (const returned of await this.#chain(place, base.chain, live, accepted)) {
      const tells = base.policy === 'drop' || rank(base, false) > 0;
      const branch = tells ? noting(returned, base.hook, decision.decidedBy) : returned;
      if (base.policy === 'drop') this.end({ ...decision, branch, verdict: 'drop' });
      else accepted.push(passing(branch, decision));
    }
    return merge(accepted);
  }

  /** Returns the branches that return from the chain, and adds those that it accepts to `accepted`. */
  async #chain(place: Place, name: string, branches: OpenBranch[], accepted: OpenBranch[]): Promise<OpenBranch[]> {
    const { table, base, stack } = place;
    const label = chainLabel({ ...table, chain: name });
    if (stack.length > limits.jumpDepth)
      throw new LimitPassed(`${label} is more than ${limits.jumpDepth} jumps deep: the chains may form a loop`);
    const rules = await table.rules(name);
    if (!rules) throw new RulesChanged(`the chain ${label} is jumped to, but does not exist`);

    const returned: OpenBranch[] = [];
    let live = branches;
    let views = live.map((branch) => this.#view(place, branch));
    for (const rule of candidates(
      rules,
      branches.map(({ packet }) => packet),
    )) {
      if (live.length === 0) break;
      if ((this.#tried += live.length * (rule.draws ?? 1)) > limits.rulesTried)
        throw new LimitPassed(`the packet meets more than ${limits.rulesTried} rules`);
      if (views.every((view) => missesAtOnce(rule, view))) continue;
      if (rule.sets.length > 0) await this.#sets.load(table, rule, views);
      if (rule.target?.endsWith('QUEUE')) this.#queues = await this.#model.queues?.();

      const next: OpenBranch[] = [];
      const jumps = new Map<string, { kind: 'jump' | 'goto'; chain: string; branches: OpenBranch[] }>();
      for (const [branch, { action }] of live.flatMap((each) => this.#outcomes(place, rule, each))) {
        const decision = { decidedBy: { kind: 'rule', rule }, stack, base } satisfies Decision;
        if (action?.kind === 'jump' || action?.kind === 'goto') {
          const group = jumps.get(`${action.kind} ${action.chain}`) ?? { ...action, branches: [] };
          jumps.set(`${action.kind} ${action.chain}`, group);
          group.branches.push(branch);
        } else if (action?.kind === 'accept') accepted.push(passing(branch, decision));
        else if (action?.kind === 'return') returned.push(branch);
        else if (action?.kind === 'drop') this.end({ ...decision, branch, verdict: 'drop' });
        else if (action?.kind === 'reject')
          this.end({ ...decision, branch, verdict: 'reject', rejectWith: action.with });
        else if (action?.kind === 'lost') {
          const doubt = { at: decision.decidedBy, why: action.why };
          this.end({ ...decision, verdict: 'unknown', branch: this.assume(branch, doubt, rule, 1) });
          // ebtables' own targets mostly change the frame and pass it on, and must not hide the rest of the way.
          if (table.family === 'bridge') accepted.push(this.assume(branch, doubt, rule, 0));
        } else next.push(branch);
      }
      for (const { kind, chain, branches: jumping } of jumps.values()) {
        const back = await this.#chain({ table, base, stack: [...stack, rule] }, chain, jumping, accepted);
        (kind === 'goto' ? returned : next).push(...back);
      }
      live = merge(next);
      views = live.map((branch) => this.#view(place, branch));
      this.#count(live.length + accepted.length + returned.length);
    }
    return merge([...returned, ...live]);
  }

  /** The branches that come out of one rule, each with what the rule did to it. */
  #outcomes(place: Place, rule: Rule, branch: OpenBranch): [OpenBranch, Result][] {
    const view = this.#view(place, branch);
    const distinct = new Map<string, ReturnType<typeof apply>>();
    for (let draw = 0; draw < (rule.draws ?? 1); draw++) {
      const applied = apply(rule, { ...view, draw });
      distinct.set(rule.draws === undefined ? '' : applied.results.map(resultKey).join(), applied);
      this.#count(distinct.size);
    }
    const at: Decider = { kind: 'rule', rule };
    const id = this.#drawIds.get(rule) ?? this.#drawIds.size;
    if (distinct.size > 1) this.#drawIds.set(rule, id);

    return [...distinct.values()].flatMap(({ results, why }, choice) =>
      results.map((result, outcome): [OpenBranch, Result] => {
        const acts = result.action !== undefined || result.effect !== undefined;
        const state = view.frame ? branch.packet.state : result.packet.state;
        let next = result.packet === view.packet ? branch : { ...branch, packet: { ...result.packet, state } };
        if (distinct.size > 1 && acts) next = { ...next, draws: `${next.draws} ${id}:${choice}` };
        if (why !== undefined) next = this.assume(next, { at, why }, rule, outcome);
        if (!result.matched && !acts && why === undefined) return [next, result];
        if (++this.#matched > limits.rulesMatched)
          throw new LimitPassed(`the packet matches more than ${limits.rulesMatched} rules`);
        const notes = [
          result.effect,
          result.action && 'why' in result.action ? result.action.why : undefined,
          rule.target === 'VMAP' && result.action ? actionText(result.action) : undefined,
          distinct.size > 1 ? 'chosen at random' : undefined,
          why && `assumed ${acts ? 'to' : 'not to'} apply: ${why}`,
        ].filter(Boolean);
        const step = {
          stage: place.base.hook,
          depth: place.stack.length,
          ...describe(at),
          rule,
          action: result.action,
        };
        return [withStep(next, notes.length > 0 ? { ...step, effect: notes.join('; ') } : step), result];
      }),
    );
  }

  assume(branch: OpenBranch, doubt: Doubt, key: object, outcome: number): OpenBranch {
    this.doubts.push(doubt);
    return { ...branch, assumptions: [...branch.assumptions, { ...doubt, key, outcome }] };
  }

  end(ended: EndedBranch): void {
    this.endings.push(ended);
    this.#count(0);
  }

  #count(live: number): void {
    if (live + this.endings.length > limits.branches)
      throw new LimitPassed(`the packet can go more than ${limits.branches} ways`);
  }

  #view({ table, base }: Place, branch: OpenBranch): View {
    const frame = table.family === 'bridge';
    return {
      // A bridge table that asks conntrack has a hook of its own for that.
      packet: (frame ? track(branch) : branch).packet,
      frame,
      queues: this.#queues,
      hook: base.hook,
      network: this.#network,
      draw: 0,
      ...this.#sets.of(table),
    };
  }
}

const actionText = (action: NonNullable<Result['action']>): string =>
  'chain' in action ? `${action.kind} ${action.chain}` : action.kind;

/** Most rules fail on a plain match. That is seen here, without reading their sets or following any branch. */
function missesAtOnce(rule: Rule, view: View): boolean {
  for (const statement of rule.statements) {
    const answer = statement(view);
    if (answer !== true) return answer === false && rule.draws === undefined;
  }
  return false;
}

/** Runs a stage of the output hook after which the kernel routes the packet again, if `field` has changed. */
async function watching(
  field: 'mark' | 'dst',
  branches: OpenBranch[],
  run: (branches: OpenBranch[]) => Promise<OpenBranch[]>,
): Promise<OpenBranch[]> {
  const passed: OpenBranch[] = [];
  for (const before of new Set(branches.map(({ packet }) => packet[field]))) {
    for (const branch of await run(branches.filter(({ packet }) => packet[field] === before))) {
      const { mark, [field]: after } = branch.packet;
      passed.push(after === before ? branch : changing(branch, { reroute: { mark } }));
    }
  }
  return passed;
}

/** A reply whose connection conntrack never saw is invalid, unless it could be a first packet itself. */
function track(branch: OpenBranch): OpenBranch {
  const { state, reply, translated, protocol } = branch.packet;
  if (state !== 'unseen') return branch;
  if (translated) return changing(branch, { state: 'established' });
  return changing(branch, { state: reply && [1, 6, 58, 132].includes(protocol) ? 'invalid' : 'new' });
}

/** Where a first packet's destination is translated, a reply's is translated back, and likewise the source. */
function translateBack(branch: OpenBranch, stage: Hook, kind: 'dnat' | 'snat'): OpenBranch {
  const { src, sport, dst, dport } = reversed(branch.packet.original);
  const next = changing(branch, kind === 'dnat' ? { dst, dport } : { src, sport });
  const side = kind === 'dnat' ? 'dst' : 'src';
  const [before, after] = [endpointText(branch.packet, side), endpointText(next.packet, side)];
  const text = `${side === 'dst' ? 'destination' : 'source'} ${before} is translated back to ${after}`;
  return before === after ? branch : withStep(next, { stage, depth: 0, source: 'conntrack', text });
}
