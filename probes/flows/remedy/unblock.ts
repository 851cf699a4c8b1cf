import { familyOf } from '../../address.ts';
import type { Evidence, Remedy } from '../../finding.ts';
import { obtain } from '../../memoized.ts';
import { type Edit, edited } from '../../packet/edit.ts';
import type { Model } from '../../packet/model.ts';
import { sameTable } from '../../packet/rule.ts';
import type { Blockage, Failure, Flow, Judgement, Topology } from '../flow.ts';
import { follow } from '../follow.ts';
import type { Surroundings } from '../surroundings.ts';
import { acceptsFor } from './openings.ts';
import type { Owner, Site } from './owners/owner.ts';
import { type Need, Repair } from './repair.ts';

const MAX_ROUNDS = 16;

/** What the search for a remedy needs beside the model. */
export interface RemedyOptions {
  families: Surroundings[];
  ownerOf: (site: Site) => Promise<Owner>;
}

export interface RemediedBlockage extends Blockage {
  /** For a rule or a policy. */
  fix?: { title: string; owner: string | undefined; evidence: Evidence; remedy: Remedy };
}

export interface Unblocked {
  blockages: RemediedBlockage[];
  /** How each flow fares with every remedy applied. */
  finally: Map<Flow, Judgement>;
}

async function needsOf(model: Model, families: Surroundings[], failure: Failure): Promise<Need[]> {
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

function titleOf({ lost: { decidedBy, base, verdict } }: Failure): string {
  const { table = '', chain = '' } = (decidedBy.kind === 'rule' ? decidedBy.rule : base) ?? {};
  return decidedBy.kind === 'rule'
    ? `A ${verdict.toUpperCase()} rule in ${table}/${chain}`
    : `The DROP policy of ${table}/${chain}`;
}

interface Case extends Blockage {
  title: string;
  repair?: Repair;
  setting?: Edit;
}

/** Finds a way past the case's cause. False when there is none, or nothing new to try. */
async function findRemedy(
  model: Model,
  { families, ownerOf }: RemedyOptions,
  found: Case,
  failing: Failure[],
): Promise<boolean> {
  const decider = failing[0]?.lost.decidedBy;
  if (found.cause.kind === 'sysctl' && decider?.kind === 'sysctl' && !found.setting) {
    found.setting = { kind: 'sysctl', path: decider.path, value: decider.needed };
    return true;
  }
  if (found.cause.kind !== 'rule' && found.cause.kind !== 'policy') return false;
  const needs = (await Promise.all(failing.map((failure) => needsOf(model, families, failure)))).flat();
  const site = needs[0]?.site;
  if (!site) return false;
  found.repair ??= new Repair(await ownerOf(site), site);
  return found.repair.widen(needs);
}

/**
 * Groups failures by cause, lays a remedy for each over the model, and traces again until nothing changes.
 * That proves the remedies, and brings out the causes that wait behind others.
 */
export async function unblock(
  model: Model,
  topology: Topology,
  failed: Judgement[],
  options: RemedyOptions,
): Promise<Unblocked> {
  const cases = new Map<string, Case>();
  let judgements = failed;
  for (let round = 0; ; round++) {
    const stopped = new Map<Case, Failure[]>();
    for (const { failures: failing } of judgements) {
      for (const failure of failing) {
        const { cause, flow } = failure;
        const key = `${cause.kind} ${cause.subject}`;
        const found = obtain(cases, key, () => ({ cause, failures: [], title: titleOf(failure) }));
        stopped.set(found, [...(stopped.get(found) ?? []), failure]);
        if (!found.failures.some((it) => it.flow === flow)) found.failures.push({ ...failure, waiting: round > 0 });
      }
    }
    const tried =
      round < MAX_ROUNDS
        ? await Promise.all([...stopped].map(([found, failing]) => findRemedy(model, options, found, failing)))
        : [];
    if (!tried.includes(true)) {
      const blockages = [...cases.values()].map((found): RemediedBlockage => {
        const { cause, failures, title, repair } = found;
        if (!repair) return { cause, failures };
        const { name: owner, evidence } = repair.owner;
        return {
          cause,
          failures,
          fix: { title, owner, evidence, remedy: repair.remedy(cause.subject, !stopped.has(found)) },
        };
      });
      return { blockages, finally: new Map(judgements.map((judgement) => [judgement.flow, judgement])) };
    }
    const edits = [...cases.values()].flatMap(({ repair, setting }) => repair?.edits ?? setting ?? []);
    const fixed = edited(model, edits);
    judgements = await Promise.all(failed.map(({ flow }) => follow(fixed, topology, flow)));
  }
}
