import { apply, endpointText, type Result, resultKey } from './apply.ts';
import { type Decider, describe, type Doubt } from './branch.ts';
import { reversed } from '../state.ts';
import type { IpSet } from '../iptables/ipset.ts';
import { LimitPassed, limits, RulesChanged } from '../limits.ts';
import type { Model } from '../model.ts';
import type { Network } from '../route/network.ts';
import { type BaseChain, chainLabel, type Hook, type Rule, type SetElement, type Table } from '../rule.ts';
import { changing, type Decision, type Ending, merge, noting, type Runner, withStep } from './open-branch.ts';
import type { View } from '../statement.ts';

const CONNTRACK_PRIORITY = -200;

/** NAT chains all run where the kernel's NAT does, whatever their own priority. That only orders them. */
const natPriority: Partial<Record<Hook, number>> = { prerouting: -100, output: -100, input: 100, postrouting: 100 };

interface Place {
  table: Table;
  base: BaseChain;
  stack: Rule[];
}

/** How much an acceptance tells: one by a filter is worth more than one on the way, and a rule more than a policy. */
function rank({ type, hook, store, table }: BaseChain, byRule: boolean): number {
  const filters = type === 'filter' && ['input', 'forward', 'output'].includes(hook);
  return filters && (store === 'nftables' || table === 'filter') ? 1 + Number(byRule) : 0;
}

function passing(runner: Runner, decision: Decision & { base: BaseChain }): Runner {
  const own = rank(decision.base, decision.decidedBy.kind === 'rule');
  return own > 0 && own >= (runner.passed?.rank ?? 0) ? { ...runner, passed: { ...decision, rank: own } } : runner;
}

/** Takes branches through netfilter's hooks. Those that end there are collected in `endings`. */
export class Walk {
  readonly endings: Ending[] = [];
  /** Every doubt that parted branches. */
  readonly doubts: Doubt[] = [];

  readonly #model: Model;
  readonly #tables: Table[];
  readonly #network: Network;
  readonly #elements = new Map<Table, Map<string, SetElement[] | undefined>>();
  readonly #ipsets = new Map<string, IpSet | undefined>();
  readonly #drawIds = new Map<Rule, number>();
  #tried = 0;
  #matched = 0;

  constructor(model: Model, tables: Table[], network: Network) {
    this.#model = model;
    this.#tables = tables;
    this.#network = network;
  }

  /** Gives the branches that the hook lets through. */
  async hook(hook: Hook, runners: Runner[]): Promise<Runner[]> {
    const chains = this.#tables
      .flatMap((table) =>
        table.baseChains.filter((base) => base.hook === hook).map((base) => ({ table, base, stack: [] })),
      )
      .sort((a, b) => a.base.priority - b.base.priority);
    const stages = chains
      .filter(({ base }) => base.type !== 'nat')
      .map((place) => ({
        priority: place.base.priority,
        run: (live: Runner[]) =>
          place.base.type === 'route'
            ? watching('mark', live, (some) => this.#baseChain(place, some))
            : this.#baseChain(place, live),
      }));
    if (hook === 'prerouting' || hook === 'output')
      stages.push({ priority: CONNTRACK_PRIORITY, run: (live) => Promise.resolve(live.map(track)) });
    const priority = natPriority[hook];
    const natChains = chains.filter(({ base }) => base.type === 'nat');
    const nat = (live: Runner[]): Promise<Runner[]> => this.#nat(hook, natChains, live);
    if (priority !== undefined)
      stages.push({ priority, run: (live) => (hook === 'output' ? watching('dst', live, nat) : nat(live)) });

    let live = runners;
    for (const { run } of stages.sort((a, b) => a.priority - b.priority)) if (live.length > 0) live = await run(live);
    return live;
  }

  /** Only a connection's first packet meets the NAT chains, and only until one of them translates it. */
  async #nat(hook: Hook, places: Place[], runners: Runner[]): Promise<Runner[]> {
    const kind = hook === 'prerouting' || hook === 'output' ? 'dnat' : 'snat';
    const isOpen = ({ flight }: Runner): boolean =>
      flight.state === 'new' && !flight.looped && !flight.rewrites.some((rewrite) => rewrite.kind === kind);
    let live = runners;
    for (const place of places)
      live = [...live.filter((runner) => !isOpen(runner)), ...(await this.#baseChain(place, live.filter(isOpen)))];
    return live.map((runner) => (runner.flight.state === 'established' ? translateBack(runner, hook, kind) : runner));
  }

  async #baseChain(place: Place, runners: Runner[]): Promise<Runner[]> {
    const { base } = place;
    const isElsewhere = ({ flight }: Runner): boolean =>
      base.hook === 'ingress' &&
      !(base.devices ?? []).some((device) => device === flight.in || device === flight.inPort);
    const live = runners.filter((runner) => !isElsewhere(runner));
    if (live.length === 0) return runners;
    const accepted = runners.filter(isElsewhere);
    const decision = { decidedBy: { kind: 'policy', chain: base }, stack: [], base } satisfies Decision;
    for (const returned of await this.#chain(place, base.chain, live, accepted)) {
      const tells = base.policy === 'drop' || rank(base, false) > 0;
      const runner = tells ? noting(returned, base.hook, decision.decidedBy) : returned;
      if (base.policy === 'drop') this.end({ ...decision, runner, verdict: 'drop' });
      else accepted.push(passing(runner, decision));
    }
    return merge(accepted);
  }

  /** Gives the branches that return from the chain, and adds those that it accepts to `accepted`. */
  async #chain(place: Place, name: string, runners: Runner[], accepted: Runner[]): Promise<Runner[]> {
    const { table, base, stack } = place;
    const label = chainLabel({ ...table, chain: name });
    if (stack.length > limits.jumpDepth)
      throw new LimitPassed(`${label} is more than ${limits.jumpDepth} jumps deep: the chains may form a loop`);
    const rules = await table.rules(name);
    if (!rules) throw new RulesChanged(`the chain ${label} is jumped to, but does not exist`);

    const returned: Runner[] = [];
    let live = runners;
    let views = live.map((runner) => this.#view(place, runner));
    for (const rule of rules) {
      if (live.length === 0) break;
      if ((this.#tried += live.length * (rule.draws ?? 1)) > limits.rulesTried)
        throw new LimitPassed(`the packet meets more than ${limits.rulesTried} rules`);
      if (views.every((view) => missesAtOnce(rule, view))) continue;
      if (rule.sets.length > 0) await this.#loadSets(table, rule);

      const next: Runner[] = [];
      const jumps = new Map<string, { kind: 'jump' | 'goto'; chain: string; runners: Runner[] }>();
      for (const [runner, { action }] of live.flatMap((each) => this.#outcomes(place, rule, each))) {
        const decision = { decidedBy: { kind: 'rule', rule }, stack, base } satisfies Decision;
        if (action?.kind === 'jump' || action?.kind === 'goto') {
          const group = jumps.get(`${action.kind} ${action.chain}`) ?? { ...action, runners: [] };
          jumps.set(`${action.kind} ${action.chain}`, group);
          group.runners.push(runner);
        } else if (action?.kind === 'accept') accepted.push(passing(runner, decision));
        else if (action?.kind === 'return') returned.push(runner);
        else if (action?.kind === 'drop') this.end({ ...decision, runner, verdict: 'drop' });
        else if (action?.kind === 'reject')
          this.end({ ...decision, runner, verdict: 'reject', rejectWith: action.with });
        else if (action?.kind === 'lost')
          this.end({
            ...decision,
            verdict: 'unknown',
            runner: this.assume(runner, { at: decision.decidedBy, why: action.why }, rule, 1),
          });
        else next.push(runner);
      }
      for (const { kind, chain, runners: jumping } of jumps.values()) {
        const back = await this.#chain({ table, base, stack: [...stack, rule] }, chain, jumping, accepted);
        (kind === 'goto' ? returned : next).push(...back);
      }
      live = merge(next);
      views = live.map((runner) => this.#view(place, runner));
      this.#count(live.length + accepted.length + returned.length);
    }
    return merge([...returned, ...live]);
  }

  /** The branches that come out of one rule, each with what the rule did to it. */
  #outcomes(place: Place, rule: Rule, runner: Runner): [Runner, Result][] {
    const view = this.#view(place, runner);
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
      results.map((result, outcome): [Runner, Result] => {
        const acts = result.action !== undefined || result.effect !== undefined;
        let next = result.flight === runner.flight ? runner : { ...runner, flight: result.flight };
        if (distinct.size > 1 && acts) next = { ...next, draws: `${next.draws} ${id}:${choice}` };
        if (why !== undefined) next = this.assume(next, { at, why }, rule, outcome);
        if (!result.matched && !acts && why === undefined) return [next, result];
        if (++this.#matched > limits.rulesMatched)
          throw new LimitPassed(`the packet matches more than ${limits.rulesMatched} rules`);
        const notes = [
          result.effect,
          result.action?.kind === 'lost' ? result.action.why : undefined,
          rule.target === 'VMAP' && result.action ? actionText(result.action) : undefined,
          distinct.size > 1 ? 'chosen at random' : undefined,
          why && `assumed ${acts ? 'to' : 'not to'} apply: ${why}`,
        ].filter(Boolean);
        const step = { stage: place.base.hook, depth: place.stack.length, ...describe(at) };
        return [withStep(next, notes.length > 0 ? { ...step, effect: notes.join('; ') } : step), result];
      }),
    );
  }

  assume(runner: Runner, doubt: Doubt, key: object, outcome: number): Runner {
    this.doubts.push(doubt);
    return { ...runner, assumptions: [...runner.assumptions, { ...doubt, key, outcome }] };
  }

  end(ending: Ending): void {
    this.endings.push(ending);
    this.#count(0);
  }

  #count(live: number): void {
    if (live + this.endings.length > limits.branches)
      throw new LimitPassed(`the packet can go more than ${limits.branches} ways`);
  }

  #view({ table, base }: Place, { flight }: Runner): View {
    return {
      flight,
      hook: base.hook,
      network: this.#network,
      draw: 0,
      elements: (name) => this.#elements.get(table)?.get(name),
      ipset: (name) => this.#ipsets.get(name),
    };
  }

  async #loadSets(table: Table, rule: Rule): Promise<void> {
    const elements = this.#elements.get(table) ?? new Map<string, SetElement[] | undefined>();
    this.#elements.set(table, elements);
    for (const name of rule.sets) {
      // Only nft's rules have handles, also in a table of iptables.
      if (rule.store === 'nftables' || rule.handle !== undefined) elements.set(name, await table.elements(name));
      else this.#ipsets.set(name, await this.#model.ipset(name));
    }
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
  runners: Runner[],
  run: (runners: Runner[]) => Promise<Runner[]>,
): Promise<Runner[]> {
  const passed: Runner[] = [];
  for (const before of new Set(runners.map(({ flight }) => flight[field]))) {
    for (const runner of await run(runners.filter(({ flight }) => flight[field] === before))) {
      const { mark, [field]: after } = runner.flight;
      passed.push(after === before ? runner : changing(runner, { reroute: { mark } }));
    }
  }
  return passed;
}

/** A reply whose connection conntrack never saw is invalid, unless it could be a first packet itself. */
function track(runner: Runner): Runner {
  const { state, reply, translated, protocol } = runner.flight;
  if (state !== 'unseen') return runner;
  if (translated) return changing(runner, { state: 'established' });
  return changing(runner, { state: reply && [1, 6, 58, 132].includes(protocol) ? 'invalid' : 'new' });
}

/** Where a first packet's destination is translated, a reply's is translated back, and likewise the source. */
function translateBack(runner: Runner, stage: Hook, kind: 'dnat' | 'snat'): Runner {
  const { src, sport, dst, dport } = reversed(runner.flight.original);
  const next = changing(runner, kind === 'dnat' ? { dst, dport } : { src, sport });
  const side = kind === 'dnat' ? 'dst' : 'src';
  const [before, after] = [endpointText(runner.flight, side), endpointText(next.flight, side)];
  const text = `${side === 'dst' ? 'destination' : 'source'} ${before} is translated back to ${after}`;
  return before === after ? runner : withStep(next, { stage, depth: 0, source: 'conntrack', text });
}
