import { withPort } from '../address.ts';
import { type Evidence, severities, type Severity } from '../finding.ts';
import type { Step } from '../packet/trace/branch.ts';
import { inWords } from '../text.ts';
import { ANY_PORT, type End, type Failure, type Flow, isOptional, purposeOf, purposes } from './flow.ts';

/** `pod → 10.96.0.1:443/tcp`, `pod → 10.244.2.5 (any port)` or `pod → the outside` */
export function flowLabel({ kind, from, to, port, protocol }: Flow): string {
  if (to.anywhere) return `${from.name} → ${to.name}`;
  if (port === ANY_PORT && !['own', 'node-port', 'host-port'].includes(kind))
    return `${from.name} → ${to.address} (any port)`;
  return `${from.name} → ${port === undefined ? to.address : withPort(to.address, port)}/${protocol}`;
}

function impactOf({ flow, leg, error, partial, waiting }: Failure): string {
  const verb = waiting ? 'will fail next' : 'fails';
  const notes = [
    !flow.to.anywhere && `to ${flow.to.name}`,
    partial && 'only some of the time',
    leg === 'reply' && 'the reply is lost',
  ].filter(Boolean);
  return `${flowLabel(flow)} ${verb} with '${error}'${notes.length > 0 ? ` (${notes.join('; ')})` : ''}`;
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
  /** Another fault stops each of its flows first. */
  waiting: boolean;
}

const order = Object.keys(purposes);

function severityOf({ flow, partial }: Failure): Severity {
  if (isOptional(flow)) return 'info';
  return partial || purposeOf(flow.kind).minor ? 'warning' : 'critical';
}

const worstFirst = (a: Failure, b: Failure): number =>
  severities.indexOf(severityOf(a)) - severities.indexOf(severityOf(b)) ||
  Number(a.waiting) - Number(b.waiting) ||
  order.indexOf(a.flow.kind) - order.indexOf(b.flow.kind);

/** Names the worst harm, along with all else that the same callers lose as badly. */
function headline(worst: Failure, sorted: Failure[]): string {
  const parts = ({ flow }: Failure): string[] => purposeOf(flow.kind).harm.split(' from reaching ');
  const [callers, target] = parts(worst);
  const targets = sorted
    .filter((it) => severityOf(it) === severityOf(worst) && it.partial === worst.partial)
    .map(parts)
    .flatMap(([who, whom]) => (who === callers && whom !== undefined ? [whom] : []));
  const harm = [callers, target && inWords([...new Set(targets)])].filter(Boolean).join(' from reaching ');
  return worst.partial ? `${harm}, some of the time` : harm;
}

/** What a finding says about the flows that its cause breaks. */
export function describeBlockage(failures: Failure[]): Harm {
  const sorted = failures.toSorted(worstFirst);
  const [worst] = sorted;
  if (!worst) return { severity: 'warning', harm: 'no flow', impact: [], path: [], waiting: false };
  return {
    severity: severityOf(worst),
    harm: headline(worst, sorted),
    impact: [...new Set(sorted.map(impactOf))],
    path: pathOf(worst),
    waiting: failures.every(({ waiting }) => waiting),
  };
}
