import { readdirSync } from 'node:fs';
import t from 'tap';
import { defineCheck } from '../../probes/check.ts';
import { recordedOr } from '../../probes/errors.ts';
import { defineFact } from '../../probes/facts.ts';
import { recordingMachine, replayMachine } from '../../probes/host/recording.ts';
import { packetModel } from '../../probes/node/packet-model.ts';
import { expected, gist, readFrozen, replay } from './frozen.ts';

const newFact = defineFact((host) => host.sysctl('net/ipv4/a_later_setting'));
const newCheck = defineCheck({ id: 'sysctl.later', run: (facts) => facts.get(newFact).then(() => []) });

/** A later tracer reads a new sysctl, calls a new method, and passes a new argument, whenever it needs the links. */
function laterTracer(facts, host) {
  const get = facts.get.bind(facts);
  const later = get(packetModel).then((model) => ({
    ...model,
    async links() {
      await Promise.all([model.sysctl('net/ipv4/conf/all/a_later_switch'), recordedOr(host.aLaterMethod(), [])]);
      return host.links({ withStatistics: true });
    },
  }));
  facts.get = (fact) => (fact === packetModel ? later : get(fact));
}

const reordered = (snapshot, order) =>
  JSON.parse(JSON.stringify(snapshot, null, 2), (_, value) =>
    value?.constructor === Object ? Object.fromEntries(order(Object.entries(value))) : value,
  );

await t.test('every frozen snapshot has an expected result', async (t) => {
  const names = readdirSync('test/snapshots/frozen').map((file) => file.replace('.json.gz', ''));
  t.same(Object.keys(expected).sort(), names.sort());
});

for (const [name, result] of Object.entries(expected)) {
  await t.test(name, async (t) => {
    const snapshot = await readFrozen(name);
    const report = await replay(snapshot);
    t.same(gist(report), result, 'keeps its status and findings');

    const later = await replay(snapshot, { more: [newCheck], prepare: laterTracer });
    t.same(gist(later), result, 'also in a later release that asks for more');
    t.same(later.checks.pop(), {
      id: 'sysctl.later',
      status: 'skipped',
      reason: 'the snapshot does not hold sysctl("net/ipv4/a_later_setting")',
    });
    t.same(later.checks, report.checks, 'where the other checks give what they did');

    t.same(
      await replay(reordered(snapshot, (entries) => entries.reverse())),
      report,
      'the order of keys does not matter',
    );
  });
}

await t.test('a node that changes while it is recorded gives the replay what it gave the live run', async (t) => {
  let calls = 0;
  const recording = { baseline: {}, main: {} };
  const live = recordingMachine({ open: () => ({ links: async () => [++calls] }) }, recording).open();
  const seen = [await live.links(), await live.links()];
  const replayed = replayMachine(recording).open();
  t.same([await replayed.links(), await replayed.links()], seen);
});
