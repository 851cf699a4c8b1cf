// How a node is judged from what its agent and its condition say. test/cluster/on-call.test.ts has the real kubectl.
import t from 'tap';
import { overviewText, sharedCauses } from '../../agent/cluster/overview.ts';
import { askAgent, viewOf, worstFirst } from '../../agent/cluster/survey.ts';
import { verdictOf } from '../../agent/condition.ts';
import { NOW, problem, reportOf } from '../lab/agent.ts';

const pod = { namespace: 'nodenet', name: 'agent', phase: 'Running', path: '/findings' };
const healthy = reportOf({ 'a.x': [] });
const broken = reportOf({
  'a.x': [problem('the rule')],
  'b.y': [problem('its effect', 'critical', { explainedBy: [{ check: 'a.x' }] })],
});
const answers =
  (body, status = 200) =>
  async () => ({ status, body: JSON.stringify(body) });
const silent = () => Promise.reject(Object.assign(new Error('aborted'), { code: 'ABORT_ERR' }));
const conditionOf = (report, minutesOld = 1) => ({
  ...verdictOf(report),
  lastHeartbeatTime: new Date(NOW - minutesOld * 60_000).toISOString(),
});
const view = async (name, agent, get, condition) =>
  viewOf({ name, condition }, agent, await askAgent(agent, get, 5), NOW);

t.test('only a fresh answer from the agent makes a node healthy', async (t) => {
  for (const [agent, get, condition, expected] of [
    [pod, answers(healthy), undefined, 'ok answered'],
    [pod, answers(healthy), conditionOf(broken), 'ok answered'],
    [pod, answers({ ...healthy, added: 'by a later release' }), undefined, 'ok answered'],
    [pod, answers({ ...healthy, stale: true }), conditionOf(healthy), 'unknown stale'],
    [pod, silent, conditionOf(healthy), 'unknown unreachable'],
    [pod, silent, conditionOf(broken), 'critical unreachable'],
    [pod, silent, conditionOf(broken, 16), 'unknown unreachable'],
    [pod, answers({ status: 'ok' }), undefined, 'unknown unreachable'],
    [pod, answers({ error: 'no' }, 401), undefined, 'unknown unreachable'],
    [{ ...pod, phase: 'Pending' }, answers(healthy), undefined, 'unknown unreachable'],
    [undefined, answers(healthy), conditionOf(healthy), 'unknown absent'],
  ]) {
    const { status, agent: state } = await view('n', agent, get, condition);
    t.equal(`${status} ${state}`, expected);
  }
});

t.test('one cause is shown once, with all its nodes, worst first', async (t) => {
  const views = await Promise.all([
    view('fine', pod, answers(healthy)),
    view('bare', undefined),
    view('walled', pod, silent, conditionOf(reportOf({ 'a.x': [problem('INPUT')] }))),
    ...Array.from({ length: 12 }, (_, index) => view(`n${index}`, pod, answers(broken))),
  ]);
  t.equal(
    overviewText(views.sort(worstFirst), ['--context', 'east 1']).join('\n'),
    `15 nodes: 13 critical, 1 unknown, 1 ok

CRITICAL  the rule is broken
  12 nodes  n0, n1, n2, n3, n4, n5, n6, n7, n8, n9 and 2 more
  check     a.x
  fix       Mend it

CRITICAL  INPUT is broken.
  node      walled
  agent     unreachable: no answer in 5 s; this is from the Node's condition
  fix       Mend it.

UNKNOWN  The agent is absent, and the Node has no NodenetProblem condition
  node      bare
  agent     absent: no nodenet pod is on this node

OK  fine

For the evidence and the commands: nodenet cluster walled --context 'east 1'`,
  );
});

t.test('a cause is as bad as the worst that it explains', async (t) => {
  const report = reportOf({
    'a.x': [problem('the cause', 'warning')],
    'b.y': [problem('its effect', 'critical', { explainedBy: [{ check: 'a.x' }] })],
  });
  t.match(sharedCauses([await view('n', pod, answers(report))]), {
    length: 1,
    0: { status: 'critical', summary: 'the cause' },
  });
});

t.test('a fix that is a list keeps its lines', async (t) => {
  const listed = reportOf({ 'a.x': [problem('the rule', 'critical', { remedy: { text: 'Allow:\n- one\n- two' } })] });
  t.match(overviewText([await view('n', pod, answers(listed))], []).join('\n'), /Allow:\n +- one\n +- two/);
});
