// Judges nodenet's reports on one fault, and keeps the totals.

const counts = ({ severity }) => severity !== 'info';

/** What a person reads as the cause. The steps of a packet's path name every link and chain, so they do not count. */
const causeText = ({ subject, summary, evidence, remedy }) =>
  [subject, summary, ...evidence.flatMap(({ source, text }) => [source, text]), ...remedy.commands].join('\n');

/** A word must stand whole: 10.244.1.1 is not in 10.244.1.12. */
function holds(text, word) {
  const whole = () => new RegExp(`(?<![\\w-])${word.replace(/[^\w\s]/g, '\\$&')}(?![\\w-])`);
  return (typeof word === 'string' ? whole() : word).test(text);
}

/** One of `missed`, `unnamed` and `named` for a fault that breaks something; `critical`, `warned` or `quiet` for any other. */
export function outcomeOf(fault, { failures, reports }) {
  const findings = reports.flatMap(({ node, findings }) => findings.filter(counts).map((it) => ({ ...it, node })));
  if (failures.length === 0) {
    if (findings.some(({ severity }) => severity === 'critical')) return 'critical';
    return findings.length > 0 ? 'warned' : 'quiet';
  }
  if (reports.every(({ status }) => status === 'ok')) return 'missed';
  const texts = findings.filter(({ node }) => fault.between || node === fault.target.node.name).map(causeText);
  return texts.some((text) => fault.names.some((words) => words.every((word) => holds(text, word))))
    ? 'named'
    : 'unnamed';
}

export const faultLabel = ({ target, run, between }) =>
  between ? `between the nodes: ${between}` : `${target.node.name}: ${run}`;

/** All that is needed to follow up one result. */
export function details({ failures, reports }) {
  const said = reports.flatMap(({ node, findings, checks }) => [
    ...findings.filter(counts).map(({ check, severity, summary }) => `${node} ${severity} ${check}: ${summary}`),
    ...checks.filter(({ status }) => status === 'error').map(({ id, reason }) => `${node} error ${id}: ${reason}`),
  ]);
  const failed = failures.length > 0 ? [`${failures.length} calls fail: ${failures.slice(0, 4).join('; ')}`] : [];
  return [...failed, ...said].map((line) => `      ${line.slice(0, 260)}`).join('\n');
}

export function tally() {
  const all = [];
  const count = (outcomes, kind) =>
    all.filter((it) => outcomes.includes(it.outcome) && (kind ?? it.kind) === it.kind).length;
  const [broken, harmless] = [
    ['missed', 'unnamed', 'named'],
    ['critical', 'warned', 'quiet'],
  ];
  const share = (outcome, of, kind) =>
    `${count([outcome], kind)} (${((100 * count([outcome], kind)) / (count(of, kind) || 1)).toFixed(1)}%)`;
  const line = (kind) =>
    `broken ${count(broken, kind)}: ok on ${share('missed', broken, kind)}, named ${share('named', broken, kind)} | ` +
    `harmless ${count(harmless, kind)}: critical on ${count(['critical'], kind)}, warning on ${count(['warned'], kind)} | ` +
    `dropped: ${['refused', 'unsteady', 'undecided'].map((why) => `${count([why], kind)} ${why}`).join(', ')}`;
  return {
    add: (kind, outcome) => all.push({ kind, outcome }),
    scored: (isBroken) => count(isBroken ? broken : harmless),
    line,
    table: () =>
      [...new Set(all.map(({ kind }) => kind))]
        .sort()
        .map((kind) => `${kind.padEnd(13)}${line(kind)}`)
        .join('\n'),
    meetsGoal: () =>
      count(['missed']) <= 0.02 * count(broken) &&
      count(['named']) >= 0.85 * count(broken) &&
      count(['critical']) === 0,
  };
}
