import { readFileSync } from 'node:fs';
import { execa } from 'execa';
import t from 'tap';
import { parse } from 'yaml';
import { projectRoot } from '../lab/namespace.ts';

const CASES = 'test/manifests/alerts.yaml';
const read = (path) => parse(readFileSync(projectRoot + path, 'utf8'));
const promtool = (...args) => execa('promtool', args, { cwd: projectRoot, reject: false, all: true });
const skip = (await promtool('--version')).failed && 'needs promtool: run test/lab/install.sh';

t.test('the alerts pass their promtool tests', { skip }, async (t) => {
  const { exitCode, all } = await promtool('test', 'rules', CASES);
  t.equal(exitCode, 0, 'promtool test rules', { output: all });
});

t.test('every alert has a case in which it fires, and one in which it does not', async (t) => {
  const cases = read(CASES).tests.flatMap((test) => test.alert_rule_test);
  for (const { alert } of read('manifests/chart/files/alerts.yaml').groups.flatMap(({ rules }) => rules)) {
    const fires = cases.filter(({ alertname }) => alertname === alert).map(({ exp_alerts }) => Boolean(exp_alerts));
    t.ok(fires.includes(true) && fires.includes(false), alert);
  }
});
