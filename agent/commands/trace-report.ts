import type { Packet } from '../../probes/packet/packet.ts';
import { type Table, tableLabel } from '../../probes/packet/rule.ts';
import {
  type Branch,
  type Decider,
  describe,
  type Description,
  type Step,
  type Trace,
} from '../../probes/packet/trace/branch.ts';

interface Decided extends Description {
  comment?: string;
  /** What a sysctl does to the packet, or what cannot be known. */
  why?: string;
}

export type StepReport = Omit<Step, 'rule' | 'action'>;

export const stepReport = ({ stage, depth, source, text, effect }: Step): StepReport => ({
  stage,
  depth,
  source,
  text,
  effect,
});

export interface BranchReport {
  verdict: Branch['verdict'];
  decidedBy: Decided;
  packet: Packet;
  fate?: Branch['fate'];
  /** What the sender's connect() gives. */
  errno?: string;
}

/** What `trace -o json` prints. `packet` and `steps` are those of one branch: a failing one, if there is any. */
export interface TraceReport extends Omit<BranchReport, 'verdict'> {
  schemaVersion: 1;
  verdict: Trace['verdict'];
  sent: Packet;
  steps: StepReport[];
  branches: BranchReport[];
  tables: string[];
  notes: string[];
}

function decided(decider: Decider, why = decider.kind === 'sysctl' ? decider.why : undefined): Decided {
  return { ...describe(decider), comment: decider.kind === 'rule' ? decider.rule.comment : undefined, why };
}

function branchReport({ verdict, decidedBy, packet, fate, errno }: Branch): BranchReport {
  return { verdict, decidedBy: decided(decidedBy), packet, fate, errno };
}

const isUntraced = ({ unread }: Table): boolean => unread === true;

export function traceReport({ verdict, shown, doubt, branches }: Trace, tables: Table[], notes: string[]): TraceReport {
  return {
    schemaVersion: 1,
    ...branchReport(shown),
    verdict,
    ...(doubt && { decidedBy: decided(doubt.at, doubt.why), fate: undefined, errno: undefined }),
    sent: shown.sent,
    steps: shown.steps.map(stepReport),
    branches: branches.map(branchReport),
    tables: tables
      .filter((table) => !isUntraced(table))
      .map(tableLabel)
      .sort(),
    notes: [...notes, ...tables.filter(isUntraced).map((table) => `The rules of ${tableLabel(table)} are not traced.`)],
  };
}
