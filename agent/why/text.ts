// The answer for a person: the verdict and the cause, the fix, the path, and what was not seen.
import { firstOf } from '../../probes/text.ts';
import { block } from '../render/text.ts';
import { colour, printable } from '../terminal.ts';
import type { CauseReport, HopReport, WhyReport } from './report.ts';

const MAX_CAUSES_SHOWN = 3;
const MAX_ENDPOINTS_SHOWN = 8;

const paint = { works: colour.green, fails: colour.red, mixed: colour.yellow, unknown: colour.magenta };

function causeLines({ summary, evidence, remedy, node, runBy }: CauseReport): string[] {
  const who = runBy === 'kubectl' ? '# with your kubectl' : `# as root on ${node ?? 'the node'}`;
  return [
    ...block('cause', [summary], colour.bold),
    ...block(
      'evidence',
      evidence.flatMap(({ source, text }) =>
        text.includes('\n') ? [`${source}:`, ...text.split('\n').map((line) => `  ${line}`)] : [`${source}: ${text}`],
      ),
    ),
    ...block('fix', remedy.text.split('\n')),
    ...block('run', remedy.commands.length > 0 ? [who, ...remedy.commands] : [], colour.bold),
    ...block('persist', remedy.persist),
    ...block('undo', remedy.undo),
  ];
}

/** A packet's stay in one place. With a tunnel it passes a node twice, the second time wrapped. */
interface Stay extends Pick<HopReport, 'place' | 'node' | 'direction'> {
  hops: HopReport[];
}

function staysOf(hops: HopReport[]): Stay[] {
  const stays: Stay[] = [];
  for (const hop of hops) {
    const last = stays.at(-1);
    if (last?.place === hop.place && last.direction === hop.direction) last.hops.push(hop);
    else stays.push({ ...hop, hops: [hop] });
  }
  return stays;
}

/** Its links, and what it did to the packet's addresses. The source port is only assumed. */
function doings({ hops }: Stay): string {
  const links = hops.flatMap((hop) => [hop.in, hop.out]).filter((link) => link !== undefined);
  const effects = hops.flatMap(({ steps }) => steps.map(({ effect = '' }) => effect));
  const rewrites = effects.flatMap(
    (it) => /destination becomes [^;]+|source becomes [^\s;]+(?=:\d+)/.exec(it)?.[0] ?? [],
  );
  return [links.filter((link, index) => link !== links[index - 1]).join(' → '), ...rewrites].filter(Boolean).join(', ');
}

/** One line for each stay, from top to bottom. */
function drawing({ hops, causes, verdict }: WhyReport): string[] {
  const stays = staysOf(hops);
  const failing = stays.findIndex((stay) => stay.hops.some(({ failed }) => failed));
  // A policy that a program enforces stops the packet where the trace went on.
  const lost =
    failing < 0 && verdict === 'fails' ? stays.findIndex(({ place }) => place === causes[0]?.place) : failing;
  const shown = lost < 0 ? stays : stays.slice(0, lost + 1);
  const width = Math.max(...shown.map(({ place }) => printable(place).length));
  const label = (text: string): string => `  ${colour.dim(text.padEnd(10))}`;
  return shown.flatMap((stay, index) => {
    const before = shown[index - 1];
    const line = `${printable(stay.place).padEnd(width)}  ${printable(doings(stay))}`.trimEnd();
    const mark = index === lost ? colour.red(`✗ ${line}  ◀ lost here`) : `${colour.green('●')} ${line}`;
    const crosses = before?.direction === stay.direction && before.node !== stay.node;
    return [
      ...(crosses ? [label('') + colour.dim('┊ the network')] : []),
      label(before?.direction === stay.direction ? '' : stay.direction) + mark,
    ];
  });
}

function endpointLines({ endpoints }: WhyReport): string[] {
  if (new Set(endpoints.map(({ verdict }) => verdict)).size < 2) return [];
  const worksLast = endpoints.toSorted((a, b) => a.verdict.localeCompare(b.verdict));
  const lines = worksLast.map(({ verdict, address, pod, entry }) =>
    [verdict.padEnd(7), address, pod && `pod ${pod}`, entry && `by ${entry}`].filter(Boolean).join('  '),
  );
  return block('endpoints', firstOf(lines, MAX_ENDPOINTS_SHOWN));
}

export function whyText(report: WhyReport): string[] {
  const { verdict, from, to, protocol, causes, notes, unseen } = report;
  const more = causes.slice(MAX_CAUSES_SHOWN).map(({ summary }) => summary);
  const paragraphs = [
    [`${colour.bold(paint[verdict](verdict.toUpperCase()))}  ${printable(`${from} → ${to}/${protocol}`)}`],
    ...causes.slice(0, MAX_CAUSES_SHOWN).map(causeLines),
    block('also', firstOf(more, MAX_ENDPOINTS_SHOWN)),
    endpointLines(report),
    drawing(report),
    [...block('note', notes), ...block('not seen', unseen)],
  ];
  return paragraphs.filter((lines) => lines.length > 0).flatMap((lines, index) => (index > 0 ? ['', ...lines] : lines));
}
