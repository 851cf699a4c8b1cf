import t from 'tap';
import { outcomeOf } from './score.ts';

const fault = { target: { node: { name: 'node1' } }, names: [['10.244.1.1', /route/]] };
const report = (node, status, summary, more) => ({
  node,
  status,
  findings: summary
    ? [{ severity: status, subject: '', summary, evidence: [], remedy: { commands: [] }, ...more }]
    : [],
});
const outcome = (failures, ...reports) => outcomeOf(fault, { failures, reports });

t.test('gives credit only for the changed thing, on the changed node', async (t) => {
  const [broken, right] = [['a call'], 'the route to 10.244.1.1 is gone'];
  t.equal(outcome(broken, report('node1', 'warning', right)), 'named');
  t.equal(outcome(broken, report('node1', 'ok', right, { severity: 'info' }), report('node2', 'ok')), 'missed');
  t.equal(outcome(broken, report('node1', 'ok'), report('node2', 'critical', right)), 'unnamed');
  t.equal(outcome(broken, report('node1', 'critical', 'the route to 10.244.1.12 is gone')), 'unnamed');
  t.equal(outcome(broken, report('node1', 'critical', 'it fails', { path: [{ text: right }] })), 'unnamed');
  t.equal(outcome([], report('node1', 'ok'), report('node2', 'critical', 'anything')), 'critical');
  t.equal(outcome([], report('node1', 'ok')), 'quiet');
});
