import { withPort } from '../address.ts';
import type { Evidence, Severity } from '../finding.ts';
import type { Step } from '../packet/trace/branch.ts';
import { type End, type Failure, type Flow, purposeOf, purposes } from './flow.ts';

/** `pod → 10.96.0.1:443/tcp` */
export function flowLabel({ from, to, port, protocol }: Flow): string {
  return `${from.name} → ${port === undefined ? to.address : withPort(to.address, port)}/${protocol}`;
}

function impactOf({ flow, leg, error, partial, waiting }: Failure): string {
  const verb = waiting ? 'will fail next' : 'fails';
  const notes = [`to ${flow.to.name}`, partial && 'only some of the time', leg === 'reply' && 'the reply is lost'];
  return `${flowLabel(flow)} ${verb} with '${error}' (${notes.filter(Boolean).join('; ')})`;
}

/** Says which of the traced addresses were seen in use. */
export function addressEvidence(failures: Failure[]): Evidence {
  const label = ({ name, address, observed }: End): string =>
    `${name} ${address} (${observed ? 'observed' : 'assumed'})`;
  const ends = failures.flatMap(({ flow }) => [flow.from, flow.to]);
  const distinct = ends.filter((end, index) => ends.findIndex(({ address }) => address === end.address) === index);
  return { source: 'traced addresses', text: distinct.map(label).join(', ') };
}

export function stepEvidence({ source, text, effect }: Step, prefix = ''): Evidence {
  return { source: prefix + source, text: effect ? `${text}  (${effect})` : text };
}

function pathOf({ request, lost }: Failure): Evidence[] {
  const reply = lost === request ? [] : lost.steps;
  return [...request.steps.map((step) => stepEvidence(step)), ...reply.map((step) => stepEvidence(step, 'reply: '))];
}

export interface Harm {
  severity: Severity;
  /** Completes "… stops": `pods from reaching the API server`. */
  harm: string;
  impact: string[];
  path: Evidence[];
}

const order = Object.keys(purposes);

/** What a finding says about the flows that its cause breaks. */
export function describeBlockage(failures: Failure[]): Harm {
  const grave = ({ flow, partial }: Failure): boolean => !partial && !purposeOf(flow.kind).minor;
  const sorted = failures.toSorted(
    (a, b) => Number(grave(b)) - Number(grave(a)) || order.indexOf(a.flow.kind) - order.indexOf(b.flow.kind),
  );
  const [first] = sorted;
  const harm = first ? purposeOf(first.flow.kind).harm : 'no flow';
  return {
    severity: first && grave(first) ? 'critical' : 'warning',
    harm: first?.partial ? `${harm}, some of the time` : harm,
    impact: [...new Set(sorted.map(impactOf))],
    path: first ? pathOf(first) : [],
  };
}
