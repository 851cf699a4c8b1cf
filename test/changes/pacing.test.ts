import { setTimeout as sleep } from 'node:timers/promises';
import t from 'tap';
import { ChangeFinder } from '../../agent/history/changes.ts';
import { History } from '../../agent/history/history.ts';
import { merge } from '../../agent/react/merge.ts';
import { Pacer } from '../../agent/react/pacer.ts';
import { timestamp } from '../../agent/report.ts';
import { enter, NOW, problem } from '../lab/agent.ts';
import { eventually } from '../lab/namespace.ts';

t.test('changes are gathered, and routine ones leave CPU for an urgent one', async (t) => {
  const stop = new AbortController();
  t.teardown(() => stop.abort());
  let cpu = 0;
  const passes = [];
  const pacer = new Pacer(() => cpu);
  void pacer.run(stop.signal, async (urgent) => {
    passes.push(urgent);
    cpu += 1.5;
    return 'nothing';
  });
  for (let count = 0; count < 100; count++) pacer.ask('routine');
  await eventually('a pass', () => passes.length > 0);
  pacer.ask('routine');
  await sleep(1600);
  t.same(passes, [false]);
  pacer.ask('urgent');
  await eventually('a pass', () => passes.length > 1, 20);
  pacer.ask('urgent');
  await sleep(600);
  t.same(passes, [false, true], 'once the reserve is spent, even an urgent change waits');
});

t.test("a pass changes a cycle's results only by what the change did", async (t) => {
  const results = (...problems) => [{ id: 'a.x', problems }];
  const [rule, other, probed] = [problem('rule'), problem('other'), problem('seen by a probe')];
  const overruled = problem('rule', 'info');
  for (const [cycle, then, now, expected] of [
    [results(probed), results(), results(rule), [rule, probed]],
    [results(rule, probed), results(rule), results(), [probed]],
    [results(overruled), results(rule), results(rule, other), [other, overruled]],
    [results(overruled), results(rule), results(), []],
    [results(overruled), results(overruled), results(rule), [rule]],
    [results(rule), results(rule), [{ id: 'a.x', problems: [], blind: true }], [rule]],
  ])
    t.same(merge(cycle, then, now, () => [])[0].problems, expected);
});

t.test('a pass that cannot look does not clear what an earlier pass found', async (t) => {
  const healthy = [{ id: 'a.x', problems: [] }];
  const blind = [{ id: 'a.x', problems: [], undecided: 'a tool hangs', blind: true }];
  t.same(
    merge(healthy, healthy, blind, () => ['rule']),
    blind,
  );
  t.same(
    merge(healthy, healthy, blind, () => []),
    healthy,
    'with nothing open, the cycle stands',
  );
});

t.test('the history is bounded, and says from when it knows', async (t) => {
  const history = new History();
  t.equal(history.view(), undefined);
  const { report, changes } = enter({ 'a.x': [problem('rule')] });
  history.noteFindings(report, changes);
  t.match(history.view(), { knownSince: timestamp(NOW), entries: [{ kind: 'appeared', subject: 'rule' }] });
  const change = (second) => ({
    kind: 'changed',
    at: timestamp(NOW + second * 1000),
    section: 'routes',
    lines: ['+ x'],
  });
  history.noteChanges(Array.from({ length: 600 }, (_, index) => change(index + 1)));
  t.match(history.view(), { knownSince: timestamp(NOW + 101_000), entries: { length: 500 } });
  t.equal(history.view(9.5, NOW + 600_500).entries.length, 10);

  const late = enter({ 'a.x': [problem('later')] }, { now: NOW + 3600_000 });
  t.same(history.noteFindings(late.report, late.changes).findings[0].evidence, [], 'an old change is not blamed');
});

t.test('a replaced ruleset is never shown whole, and a part that cannot be read is no change', async (t) => {
  const finder = new ChangeFinder();
  const read = (at, lines) =>
    finder.compare({ start: at, end: at + 1, sections: new Map([['firewall rules', lines]]) });
  const rules = (word) => Array.from({ length: 100 }, (_, index) => `${word} ${index}`);
  t.same(read(0, rules('old')), []);
  t.same(read(2, new Error('nft was killed')), []);
  t.match(read(4, rules('new')), [{ lines: { length: 12, 0: '- old 0', 6: '+ new 0' }, more: 188 }]);
  t.same(read(3, rules('old')), [], 'a slow reading that began earlier undoes nothing');
});
