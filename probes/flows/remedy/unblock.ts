import type { Evidence, Remedy } from '../../finding.ts';
import type { Edit } from '../../packet/edit.ts';
import { type Blockage, type Failure, type Flow, type Judgement } from '../flow.ts';
import { flowLabel } from '../impact.ts';
import { type Case, type Ground, isProven, keyOf, type Plan, retrace, scopes, search, type Search } from './search.ts';

export interface RemediedBlockage extends Blockage {
  /** For a rule or a policy. */
  fix?: { title: string; owner: string | undefined; evidence: Evidence; remedy: Remedy };
}

export interface Unblocked {
  blockages: RemediedBlockage[];
  /** How each flow fares with every remedy applied. */
  finally: Map<Flow, Judgement>;
}

function titleOf({ lost: { decidedBy, base, verdict } }: Failure): string {
  const { table = '', chain = '' } = (decidedBy.kind === 'rule' ? decidedBy.rule : base) ?? {};
  return decidedBy.kind === 'rule'
    ? `A ${verdict.toUpperCase()} rule in ${table}/${chain}`
    : `The DROP policy of ${table}/${chain}`;
}

/** Says what the commands leave closed, so that nobody takes them for more than they are. */
function leftClosed({ left }: Case): string {
  if (left.length === 0) return '';
  const labels = [...new Set(left.map(({ flow }) => flowLabel(flow)))].join('; ');
  const why = left.every(({ flow }) => flow.maybeClosed)
    ? 'No masquerade rule shows that it is meant to work'
    : 'No change could be shown to open that safely';
  return ` This stays closed: ${labels}. ${why}, so the finding will stay for it, as info.`;
}

function remedied(found: Case): RemediedBlockage {
  const { cause, failures, repair } = found;
  const [first] = failures;
  if (!repair || !first) return { cause, failures };
  const { name: owner, evidence } = repair.owner;
  const proven = isProven(found);
  const remedy = repair.remedy(cause.subject, proven);
  const text = remedy.text + (proven ? leftClosed(found) : '');
  return { cause, failures, fix: { title: titleOf(first), owner, evidence, remedy: { ...remedy, text } } };
}

/**
 * Returns the cases whose remedy does more than the removal of their rule would. An ACCEPT also skips the rest of its
 * chain, where a mark may be set, an address translated or a NetworkPolicy applied.
 */
async function harmful(ground: Ground, { cases, finally: after }: Search): Promise<Case[]> {
  const all = [...cases.values()];
  const offered = all.filter(isProven);
  if (offered.length === 0) return [];
  const editsWith = (applied?: Case): Edit[] =>
    all.flatMap((it) => (it === applied ? it.repair?.edits : it.repair?.removal) ?? it.setting ?? []);
  const reference = await retrace(ground, editsWith(), after);
  const harms = ({ status, failures }: Judgement, index: number): boolean =>
    reference[index]?.status === 'policy'
      ? status === 'passes'
      : reference[index]?.status === 'passes' && failures.some(({ cause }) => !cases.get(keyOf(cause))?.repair);
  if (!after.some(harms)) return [];
  const alone = await Promise.all(offered.map(async (it) => (await retrace(ground, editsWith(it), after)).some(harms)));
  return alone.includes(true) ? offered.filter((_, index) => alone[index]) : offered;
}

/** Changes the plan of a case that has no remedy, if another scope may give it one. */
function rescope(found: Case): boolean {
  const { cause, failures, plan, repair } = found;
  if ((cause.kind !== 'rule' && cause.kind !== 'policy') || isProven(found) || repair?.owner.methods.length === 0)
    return false;
  const count = (scope: Plan['scope']): number => failures.filter(scopes[scope]).length;
  const now = count(plan.scope);
  const narrower = (['inbound', 'vital'] as const).find((scope) => count(scope) > 0 && count(scope) < now);
  // Where nothing else is stopped, the commands are for the flow that may be closed on purpose.
  const next = plan.scope === 'meant' && now === 0 ? 'all' : narrower;
  if (next === undefined) return false;
  Object.assign(plan, { scope: next, skipped: 0 });
  return true;
}

/** A packet that a Calico policy allows leaves its chain at once, so a later rule of that chain is no second fault. */
function isEcho({ failures, repair }: Case, index: number, all: Case[]): boolean {
  const chainOf = (of: Failure[]): string | undefined => of[0]?.cause.rule?.chain;
  const chain = chainOf(failures);
  return (
    repair?.owner.name === 'Calico' &&
    failures.every(({ waiting }) => waiting) &&
    all.slice(0, index).some((it) => chainOf(it.failures) === chain)
  );
}

/** Finds each cause of the judgements' failures, and for each rule a remedy that harms none of their flows. */
export async function unblock(ground: Ground, judgements: Judgement[]): Promise<Unblocked> {
  const plans = new Map<string, Plan>();
  // Each turn gives up a method or a scope for good, so there is a last one.
  for (;;) {
    const result = await search(ground, judgements, plans);
    const cases = [...result.cases.values()];
    if (cases.map(rescope).includes(true)) continue;
    const unsafe = await harmful(ground, result);
    for (const { plan, repair } of unsafe) plan.skipped = (repair?.attempt ?? plan.skipped) + 1;
    if (unsafe.length > 0) continue;
    const blockages = cases.filter((it, index) => !isEcho(it, index, cases)).map(remedied);
    return { blockages, finally: new Map(result.finally.map((it) => [it.flow, it])) };
  }
}
