import { familyOf } from '../../address.ts';
import { obtain } from '../../memoized.ts';
import { type Edit, edited } from '../../packet/edit.ts';
import type { Model } from '../../packet/model.ts';
import { sameTable } from '../../packet/rule.ts';
import { type Blockage, type Failure, type FlowCause, isOptional, type Judgement, type Topology } from '../flow.ts';
import { follow } from '../follow.ts';
import { withoutUnserved } from '../needed/outside-flows.ts';
import type { Surroundings } from '../surroundings.ts';
import { acceptsFor } from './openings.ts';
import type { Owner, Site } from './owners/owner.ts';
import { type Need, Repair } from './repair.ts';

const MAX_ROUNDS = 16;

/** The node on which a remedy is sought. */
export interface Ground {
  model: Model;
  topology: Topology;
  families: Surroundings[];
  ownerOf: (site: Site) => Promise<Owner>;
}

/** The flows that a remedy may open. Each scope lies within the one before. */
export const scopes = {
  all: () => true,
  meant: ({ flow }) => !flow.maybeClosed,
  inbound: ({ flow }) => flow.kind !== 'egress',
  vital: ({ flow }) => !isOptional(flow),
} satisfies Record<string, (failure: Failure) => boolean>;

/** How one cause is to be remedied. */
export interface Plan {
  scope: keyof typeof scopes;
  /** How many of the owner's methods are known to do harm. */
  skipped: number;
}

/** One cause, and the state of its remedy. */
export interface Case extends Blockage {
  plan: Plan;
  repair?: Repair;
  setting?: Edit;
  /** What it still stops with every remedy applied. */
  left: Failure[];
}

export interface Search {
  cases: Map<string, Case>;
  /** How each flow fares with every remedy applied, in the order given. */
  finally: Judgement[];
}

export const keyOf = ({ kind, subject }: FlowCause): string => `${kind} ${subject}`;

export const isProven = ({ repair, plan, left }: Case): boolean =>
  repair?.attempt !== undefined && !left.some(scopes[plan.scope]);

/** Traces the same flows again on a changed model. An optional one that cannot be read stays as it was. */
export function retrace({ model, topology }: Ground, edits: Edit[], judgements: Judgement[]): Promise<Judgement[]> {
  const changed = edited(model, edits);
  return Promise.all(
    judgements.map((before) =>
      follow(changed, topology, before.flow).then(withoutUnserved, (error: unknown) => {
        if (isOptional(before.flow)) return before;
        throw error;
      }),
    ),
  );
}

async function needsOf({ model, families }: Ground, failure: Failure): Promise<Need[]> {
  const { lost: branch } = failure;
  const { base, decidedBy, packet } = branch;
  const family = familyOf(packet.dst);
  const around = families.find((it) => it.family === family);
  const table = (await model.tables(family)).find((it) => base && sameTable(it, base));
  if (!base || !table || !around) return [];
  const rule = decidedBy.kind === 'rule' ? decidedBy.rule : undefined;
  const site = { family, table, base, rule, branch };
  return acceptsFor(around, failure).map((accept) => ({ site, accept }));
}

/** Finds a way past the case's cause. False when there is none, or nothing new to try. */
async function findRemedy(ground: Ground, found: Case): Promise<boolean> {
  const { cause, plan, left } = found;
  const decider = left[0]?.lost.decidedBy;
  if (cause.kind === 'sysctl' && decider?.kind === 'sysctl' && !found.setting) {
    found.setting = { kind: 'sysctl', path: decider.path, value: decider.needed };
    return true;
  }
  if (cause.kind !== 'rule' && cause.kind !== 'policy') return false;
  const needs = (await Promise.all(left.filter(scopes[plan.scope]).map((it) => needsOf(ground, it)))).flat();
  const site = needs[0]?.site;
  if (!site) return false;
  found.repair ??= new Repair(await ground.ownerOf(site), site, plan.skipped);
  return found.repair.widen(needs);
}

/**
 * Groups failures by cause, lays a remedy for each over the model, and traces all flows again until nothing changes.
 * That proves the remedies, and brings out the causes that wait behind others.
 */
export async function search(ground: Ground, given: Judgement[], plans: Map<string, Plan>): Promise<Search> {
  const cases = new Map<string, Case>();
  let judgements = given;
  for (let round = 0; ; round++) {
    for (const found of cases.values()) found.left = [];
    for (const failure of judgements.flatMap(({ failures }) => failures)) {
      const { cause, flow } = failure;
      const plan = obtain(plans, keyOf(cause), (): Plan => ({ scope: 'meant', skipped: 0 }));
      const found = obtain(cases, keyOf(cause), () => ({ cause, failures: [], plan, left: [] }));
      found.left.push(failure);
      if (!found.failures.some((it) => it.flow === flow)) found.failures.push({ ...failure, waiting: round > 0 });
    }
    const tried = round < MAX_ROUNDS ? await Promise.all([...cases.values()].map((it) => findRemedy(ground, it))) : [];
    if (!tried.includes(true)) return { cases, finally: judgements };
    const edits = [...cases.values()].flatMap(({ repair, setting }) => repair?.edits ?? setting ?? []);
    judgements = await retrace(ground, edits, given);
  }
}
