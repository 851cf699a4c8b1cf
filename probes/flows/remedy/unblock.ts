import { familyOf } from '../../address.ts';
import type { Evidence, Remedy } from '../../finding.ts';
import type { Host } from '../../host/host.ts';
import { type Edit, edited } from '../../packet/edit.ts';
import type { Model } from '../../packet/model.ts';
import { sameTable } from '../../packet/rule.ts';
import type { Ground } from '../causes.ts';
import type { Surroundings } from '../surroundings.ts';
import type { Blockage, Flow } from '../flow.ts';
import { follow, type Outcome, type Stop } from '../follow.ts';
import { acceptsFor } from './openings.ts';
import { ownerOf } from './owners/owner-of.ts';
import { type Need, Repair } from './repair.ts';

const MAX_ROUNDS = 16;

export interface Scene extends Ground {
  host: Host;
  model: Model;
  families: Surroundings[];
}

export interface MendedBlockage extends Blockage {
  /** For a rule or a policy. */
  mending?: { title: string; owner: string | undefined; evidence: Evidence; remedy: Remedy };
}

export interface Unblocked {
  blockages: MendedBlockage[];
  /** How each flow fares once all that can be mended is. */
  finally: Map<Flow, Outcome>;
}

async function needsOf({ model, families }: Scene, stop: Stop): Promise<Need[]> {
  const { branch } = stop;
  const { base, decidedBy, packet } = branch;
  const family = familyOf(packet.dst);
  const around = families.find((it) => it.family === family);
  const table = (await model.tables(family)).find((it) => base && sameTable(it, base));
  if (!base || !table || !around) return [];
  const rule = decidedBy.kind === 'rule' ? decidedBy.rule : undefined;
  const site = { family, table, base, rule, branch };
  return acceptsFor(around, stop).map((accept) => ({ site, accept }));
}

function titleOf({ branch: { decidedBy, base, verdict } }: Stop): string {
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
async function mend(scene: Scene, found: Case, stops: Stop[]): Promise<boolean> {
  const decider = stops[0]?.branch.decidedBy;
  if (found.cause.kind === 'sysctl' && decider?.kind === 'sysctl' && !found.setting) {
    found.setting = { kind: 'sysctl', path: decider.path, value: decider.needed };
    return true;
  }
  if (found.cause.kind !== 'rule' && found.cause.kind !== 'policy') return false;
  const needs = (await Promise.all(stops.map((stop) => needsOf(scene, stop)))).flat();
  const site = needs[0]?.site;
  if (!site) return false;
  found.repair ??= new Repair(await ownerOf(scene.host, site), site);
  return found.repair.widen(needs);
}

/**
 * Groups failures by cause, lays a remedy for each over the model, and traces again until nothing changes.
 * That proves the remedies, and brings out the causes that wait behind others.
 */
export async function unblock(scene: Scene, failed: Outcome[]): Promise<Unblocked> {
  const cases = new Map<string, Case>();
  let outcomes = failed;
  for (let round = 0; ; round++) {
    const stopped = new Map<Case, Stop[]>();
    for (const { stops, status } of outcomes) {
      for (const stop of stops) {
        const { cause, flow, leg, error, path, branch } = stop;
        const key = `${cause.kind} ${cause.subject}`;
        const found = cases.get(key) ?? { cause, failures: [], title: titleOf(stop) };
        cases.set(key, found);
        stopped.set(found, [...(stopped.get(found) ?? []), stop]);
        if (found.failures.some((it) => it.flow === flow)) continue;
        const lost = { decidedBy: branch.decidedBy, arrival: branch.packet.in ?? 'lo' };
        found.failures.push({ flow, leg, error, path, ...lost, partial: status === 'mixed', waiting: round > 0 });
      }
    }
    const tried =
      round < MAX_ROUNDS ? await Promise.all([...stopped].map(([found, stops]) => mend(scene, found, stops))) : [];
    if (!tried.includes(true)) {
      const blockages = [...cases.values()].map((found): MendedBlockage => {
        const { cause, failures, title, repair } = found;
        if (!repair) return { cause, failures };
        const { name: owner, evidence } = repair.owner;
        return {
          cause,
          failures,
          mending: { title, owner, evidence, remedy: repair.remedy(cause.subject, !stopped.has(found)) },
        };
      });
      return { blockages, finally: new Map(outcomes.map((outcome) => [outcome.flow, outcome])) };
    }
    const edits = [...cases.values()].flatMap(({ repair, setting }) => repair?.edits ?? setting ?? []);
    const mended = edited(scene.model, edits);
    outcomes = await Promise.all(failed.map(({ flow }) => follow(mended, scene, flow)));
  }
}
