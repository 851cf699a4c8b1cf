import { withPort } from '../../probes/address.ts';
import type { Packet } from '../../probes/packet/packet.ts';
import { firstOf } from '../../probes/text.ts';
import { colour, printable } from '../terminal.ts';
import type { BranchReport, StepReport, TraceReport } from './trace-report.ts';

const MAX_BRANCHES_SHOWN = 20;

const errorTexts: Record<string, string> = {
  ETIMEDOUT: 'connection timed out',
  ECONNREFUSED: 'connection refused',
  EHOSTUNREACH: 'no route to host',
  ENETUNREACH: 'network is unreachable',
  ENOPROTOOPT: 'protocol not available',
  EACCES: 'permission denied',
  EPERM: 'operation not permitted',
  EINVAL: 'invalid argument',
};

const paint = {
  accept: colour.green,
  drop: colour.red,
  reject: colour.red,
  mixed: colour.yellow,
  unknown: colour.yellow,
};

const endpoint = (address: string, port?: number): string => (port === undefined ? address : withPort(address, port));
const packetText = ({ src, sport, dst, dport, protocol }: Packet): string =>
  `${protocol} ${endpoint(src, sport)} → ${endpoint(dst, dport)}`;

function stepLines(steps: StepReport[]): string[] {
  return steps.flatMap(({ stage, depth, source, text, effect }, index) => {
    const indent = '  '.repeat(1 + Math.min(depth, 12));
    return [
      ...(stage === steps[index - 1]?.stage ? [] : [colour.bold(stage)]),
      `${indent}${colour.dim(`${printable(source)}:`)} ${printable(text)}`,
      ...(effect === undefined ? [] : [`${indent}  ${colour.cyan(`⇒ ${printable(effect)}`)}`]),
    ];
  });
}

function outcomeText({ fate, packet, errno }: Omit<BranchReport, 'verdict'>): string {
  if (fate === 'delivered') return `delivered to the node as ${packetText(packet)}`;
  if (fate === 'left') return `leaves${packet.out === undefined ? '' : ` by ${packet.out}`} as ${packetText(packet)}`;
  return errno === undefined ? '' : `the sender sees "${errorTexts[errno] ?? errno}"`;
}

function branchLines(branches: BranchReport[]): string[] {
  if (branches.length < 2) return [];
  const failingFirst = branches.toSorted((a, b) => Number(a.verdict === 'accept') - Number(b.verdict === 'accept'));
  const lines = failingFirst.map(({ verdict, packet, decidedBy }) => {
    return `${paint[verdict](verdict.padEnd(7))} ${printable(`${endpoint(packet.dst, packet.dport)}, by ${decidedBy.source}`)}`;
  });
  return [
    '',
    `The packet can go ${branches.length} ways, of which one is shown above:`,
    ...firstOf(lines, MAX_BRANCHES_SHOWN).map((line) => `  ${line}`),
  ];
}

/** The verdict and its cause first, and then the path hook by hook. The verdict is also the last line. */
export function traceText(report: TraceReport): string[] {
  const { sent, verdict, decidedBy, tables, notes } = report;
  const origin = sent.in === undefined ? 'sent by the node' : `arriving on ${sent.in}`;
  const outcome =
    verdict === 'mixed'
      ? 'some of the random choices fail'
      : [decidedBy.why, outcomeText(report)].filter(Boolean).join('; ');
  const verdictLine = `Verdict: ${colour.bold(paint[verdict](verdict))}${printable(outcome && ` (${outcome})`)}`;
  return [
    verdictLine,
    printable(`${verdict === 'unknown' ? 'It hangs on' : 'Decided by'} ${decidedBy.source}: ${decidedBy.text}`),
    '',
    colour.bold(printable(`${packetText(sent)}, ${origin}`)),
    printable(`Tables: ${tables.join(', ') || 'none'}`),
    ...notes.map(printable),
    '',
    ...stepLines(report.steps),
    ...branchLines(report.branches),
    '',
    verdictLine,
  ];
}
