import t from 'tap';
import { statusOf, verdictOf } from '../../agent/condition.ts';
import { Ledger } from '../../agent/ledger.ts';
import { reportText } from '../../agent/render/text.ts';
import { reportSchema } from '../../agent/report.ts';
import { metricsOf } from '../../agent/serve/metrics.ts';
import { toJson } from '../../agent/terminal.ts';
import { enter, NOW, problem, reportOf } from '../lab/agent.ts';

const blind = { undecided: 'nft is not installed', blind: true };

t.test('the status is the first that holds, and the condition tells it', async (t) => {
  for (const [results, status, checkStatuses, condition] of [
    [{ 'a.x': [], 'b.y': { skipped: 'unused' } }, 'ok', ['pass', 'skipped'], 'False NoProblemFound'],
    [{ 'a.x': [problem('s', 'info')] }, 'ok', ['pass'], 'False NoProblemFound'],
    [{ 'a.x': [], 'b.y': blind }, 'unknown', ['pass', 'error'], 'Unknown CheckErred'],
    [{ 'a.x': { ...blind, problems: [problem('s', 'info')] } }, 'unknown', ['error'], 'Unknown CheckErred'],
    [{ 'a.x-y': [problem('s', 'warning')], 'b.y': blind }, 'warning', ['fail', 'error'], 'False AXY'],
    [
      { 'a.x': [problem('s', 'warning')], 'cni.no-lease': [problem('s')] },
      'critical',
      ['fail', 'fail'],
      'True CniNoLease',
    ],
  ]) {
    const report = reportOf(results);
    const verdict = verdictOf(report);
    t.same([report.status, report.checks.map((check) => check.status)], [status, checkStatuses]);
    t.equal(`${verdict.status} ${verdict.reason}`, condition);
    t.equal(statusOf(verdict), status);
    t.ok(reportSchema.safeParse(JSON.parse(toJson(report))).success);
  }
});

t.test("the condition's message holds the commands whole or not at all", async (t) => {
  const message = (commands) =>
    verdictOf(reportOf({ 'a.x': [problem('s', 'critical', { remedy: { text: 'Mend it', commands } })] })).message;
  t.equal(message(['one', 'two']), 's is broken. Fix: Mend it. Run on the node: one && two');
  t.equal(message([`rm /${'a/'.repeat(1000)}`]), 's is broken. Fix: Mend it.');
});

t.test('an id depends on check and subject alone, and never changes', async (t) => {
  const id = (check, subject, more) => reportOf({ [check]: [problem(subject)] }, more).findings[0].id;
  t.equal(id('a.x', 's'), '536cc1a2b06e54e8');
  t.equal(id('a.x', 's', { node: 'other', now: 0 }), id('a.x', 's'));
  t.not(id('a.x', 't'), id('a.x', 's'));
  t.match(reportOf({ 'a.x': [problem('s', 'info'), problem('s')] }).findings, {
    length: 1,
    0: { severity: 'critical' },
  });
});

t.test('across cycles', async (t) => {
  const cycles = (ledger, ...steps) =>
    steps.map((step, minute) => {
      const { report, changes } = enter({ 'a.x': step }, { ledger, now: NOW + minute * 60_000 });
      return [...changes.map(({ kind }) => kind), ...report.findings.map(({ since }) => since.slice(11, 16))].join(' ');
    });
  const fault = [problem('s')];
  const probed = [problem('s', 'warning', { probed: true })];
  t.same(cycles(new Ledger([], true), fault, fault, [], fault), [
    'appeared 04:00',
    '04:00',
    'cleared',
    'appeared 04:03',
  ]);
  t.same(
    cycles(new Ledger([], true), fault, blind, blind, blind, blind, fault, blind, []),
    ['appeared 04:00', ...Array(6).fill('04:00'), 'cleared'],
    'an error clears nothing',
  );
  t.same(
    cycles(new Ledger([], true), probed, [], probed, probed),
    ['', '', '', 'appeared 04:02'],
    'a probe must fail twice',
  );
  const partial = { undecided: 'one flow hangs on a rate limit' };
  t.same(
    cycles(new Ledger([]), fault, partial, partial, partial),
    ['appeared 04:00', '04:00', '04:00', 'cleared'],
    'a lasting doubt elsewhere does not hold it for ever',
  );
  t.same(cycles(new Ledger([]), probed), ['appeared 04:00'], 'but not in a single pass');
  t.same(
    cycles(new Ledger([]), [problem('s', 'info')], fault),
    ['appeared 04:00', 'appeared 04:00'],
    'getting worse is news',
  );
});

t.test('a finding whose check errs stays in the report, the metrics and the condition, and is marked', async (t) => {
  const ledger = new Ledger([{ check: 'c.z', reason: 'known', expires: '2026-12-25T04:30:00Z' }]);
  const effect = problem('e', 'critical', { explainedBy: [{ check: 'a.x' }] });
  const at = (minute, results) => enter(results, { ledger, now: NOW + minute * 60_000 });
  const faults = { 'a.x': [problem('s')], 'b.y': [effect], 'c.z': [problem('q', 'warning')] };
  const [first] = at(0, faults).report.findings;
  const { report, changes } = at(60, { ...faults, 'a.x': blind, 'c.z': blind });
  t.equal(report.status, 'critical');
  t.same(report.findings[0], { ...first, lastConfirmed: '2026-12-25T04:00:00Z' });
  t.has(report.findings[1], { causedBy: first.id });
  t.has(report.checks[0], { status: 'error', reason: blind.undecided });
  t.match(changes, { length: 1, 0: { kind: 'appeared', finding: { check: 'c.z' } } }, 'its silence still expires');
  t.match(verdictOf(report), { status: 'True', message: /^Not confirmed since 2026-12-25T04:00:00Z.*s is broken/ });
  const metrics = await metricsOf(30, { report, results: [], gauges: [], finishedAt: 0, seconds: 0 }).metrics();
  t.match(metrics, 'nodenet_causes{check="a.x",severity="critical"} 1');
  t.match(metrics, 'nodenet_unconfirmed_findings 2');
  t.same(at(61, faults).report.findings[0], first, 'the mark goes when the fault is seen again');
});

t.test('silences', async (t) => {
  const silenced = (silence, more = {}) =>
    reportOf(
      { 'a.x': { problems: [problem('s')], ...more } },
      { ledger: new Ledger([{ check: 'a.x', reason: 'known', ...silence }]) },
    );
  const report = silenced({ subject: 's' });
  t.match(report, { status: 'ok', findings: [{ severity: 'critical', silenced: { reason: 'known' } }] });
  t.equal(verdictOf(report).reason, 'NoProblemFound');
  t.match(reportText(report).join('\n'), /SILENCED critical {2}s is broken[^]*silenced {2}known/);
  t.equal(silenced({}).status, 'ok');
  t.equal(silenced({ subject: 'other' }).status, 'critical');
  t.equal(silenced({ check: 'b.y' }).status, 'critical');
  t.equal(silenced({ expires: '2026-12-25T04:00:01Z' }).status, 'ok');
  t.equal(silenced({ expires: '2026-12-25T04:00:00Z' }).status, 'critical');
  t.equal(silenced({}, blind).status, 'unknown', 'a silence hides no error');
});

t.test('ranking', async (t) => {
  const after = (...checks) => ({ explainedBy: checks.map((check) => ({ check })) });
  const order = (results) => {
    const { findings } = reportOf(results);
    return findings.map(
      ({ subject, causedBy }) => subject + (causedBy ? `<${findings.find(({ id }) => id === causedBy).subject}` : ''),
    );
  };
  t.same(order({ 'a.x': [problem('a', 'info')], 'b.x': [problem('b', 'warning')], 'c.x': [problem('c')] }), [
    'c',
    'b',
    'a',
  ]);
  t.same(
    order({
      'a.x': [problem('a', 'critical', after('z.x', 'c.x'))],
      'b.x': [problem('b', 'warning')],
      'c.x': [problem('c', 'warning')],
    }),
    ['c', 'a<c', 'b'],
  );
  t.same(
    order({ 'a.x': [problem('a', 'critical', after('b.x'))], 'b.x': [problem('b', 'info')] }),
    ['a', 'b'],
    'info explains no fault',
  );
  t.same(
    order({ 'a.x': [problem('a', 'critical', after('b.x'))], 'b.x': [problem('b', 'critical', after('a.x'))] }),
    ['b', 'a<b'],
    'a circle loses nothing',
  );
});

t.test('control characters from the host reach no terminal', async (t) => {
  const evil = 'a\x1b[2J\x9b\x7f\r\u202eb';
  const finding = problem(evil, 'critical', {
    impact: [evil],
    evidence: [{ source: evil, text: evil }],
    remedy: { text: evil, commands: [evil], persist: [evil], undo: [evil] },
  });
  const report = reportOf({ 'a.x': [finding], 'b.y': { undecided: evil }, 'c.z': { skipped: evil } }, { node: evil });
  for (const text of [reportText(report, true).join(''), toJson(report).replaceAll('\n', '')])
    t.notMatch(text, /[\p{Cc}\u202e]/u);
  t.notMatch(verdictOf(report).message, /[\p{Cc}\u202e]|Run on the node/u);
  t.equal(JSON.parse(toJson(report)).node, evil, 'JSON still holds the true text');
});
