// The API server is a stand-in here, so that time can be stepped. test/cluster/ has the real one.
import t from 'tap';
import { Ledger } from '../../agent/ledger.ts';
import { Publisher } from '../../agent/serve/publisher.ts';
import { enter, problem } from '../lab/agent.ts';

function stage(conditions = []) {
  const state = { seconds: 0, down: false, writes: [], events: [] };
  const api = {
    async call({ method, body }) {
      if (state.down) throw new Error('down');
      if (method === 'PATCH') state.writes.push(...(conditions = body.status.conditions));
      if (method === 'POST') state.events.push(`${body.type} ${body.reason}: ${body.message}`);
      return { metadata: { uid: 'u' }, status: { conditions } };
    },
  };
  const publisher = new Publisher(api, () => state.seconds);
  const ledger = new Ledger([]);
  state.cycle = async (problems, seconds = 30) => {
    state.seconds += seconds;
    const { report, changes } = enter({ 'cni.no-lease': problems }, { ledger });
    publisher.note(changes);
    await publisher.writeCondition(report).catch(() => {});
    await publisher.writeEvents(report.node).catch(() => {});
  };
  return state;
}

t.test('the condition is written on a change and every five minutes', async (t) => {
  const node = stage();
  for (let cycle = 0; cycle < 12; cycle++) await node.cycle([]);
  await node.cycle([problem('a')]);
  await node.cycle([problem('a')]);
  t.same(
    node.writes.map(({ status, lastTransitionTime }) => [status, Boolean(lastTransitionTime)]),
    [
      ['False', true],
      ['False', false],
      ['True', true],
    ],
  );
});

t.test('a restart keeps the time of the last transition', async (t) => {
  const node = stage([{ type: 'NodenetProblem', status: 'True' }]);
  await node.cycle([problem('a')]);
  t.match(node.writes, [{ status: 'True', lastHeartbeatTime: String, lastTransitionTime: undefined }]);
});

t.test('what happened while the API server was away is told afterwards; info is not', async (t) => {
  const node = stage();
  node.down = true;
  await node.cycle([problem('a'), problem('i', 'info')]);
  await node.cycle([]);
  node.down = false;
  await node.cycle([]);
  t.same(node.events, ['Warning CniNoLease: a is broken', 'Normal CniNoLeaseCleared: Cleared: a is broken']);
  t.equal(node.writes.length, 1);
});

t.test('a finding that flaps for an hour makes a burst of Events, then one a minute', async (t) => {
  const node = stage();
  for (let cycle = 0; cycle < 720; cycle++) await node.cycle(cycle % 2 ? [] : [problem('a')], 5);
  t.ok(node.events.length >= 68 && node.events.length <= 70, `${node.events.length} Events`);
});
