// NODENET_PATH_ROUNDS sets how often each fault is planted, NODENET_PATH_SEED the seed, and NODENET_PATH_FAULTS a regular
// expression that picks faults by name.
import t from 'tap';
import { needsRoot } from '../lab/namespace.ts';
import { newTally, trial } from './compare.ts';
import { faults } from './faults.ts';
import { openSpaces } from './spaces.ts';

const { NODENET_PATH_ROUNDS: rounds = 1, NODENET_PATH_SEED: seed = 'ci', NODENET_PATH_FAULTS: only = '' } = process.env;
const CONNECTIONS = 40;
const timeout = Number(rounds) * 900_000;
t.setTimeout(timeout);
const options = { skip: needsRoot('iptables-legacy', 'iptables-nft', 'nft'), timeout };

await t.test('the path agrees with real connections through random layouts and faults', options, async (t) => {
  const names = [undefined, ...Object.keys(faults)].filter((name) => new RegExp(only).test(name));
  const trials = Array.from({ length: Number(rounds) }, (_, round) =>
    names.map((name) => [`${seed} ${round} ${name}`, name]),
  ).flat();
  const tally = newTally();
  // While one layout waits for its timeouts, the other has the CPU.
  const queue = trials.values();
  const lanes = [1, 2].map(async () => {
    const spaces = await openSpaces(t);
    for (const [each, name] of queue) await trial(spaces, each, name, CONNECTIONS, tally);
  });
  await Promise.all(lanes);

  const { verdicts, kinds, remedies, ...lists } = tally;
  t.comment(
    JSON.stringify({ layouts: trials.length, connections: trials.length * CONNECTIONS, verdicts, kinds, remedies }),
  );
  for (const [list, items] of Object.entries(lists))
    for (const item of new Map(items.map((it) => [it.seed + it.said[1], it])).values())
      t.comment(list, JSON.stringify(item));
  t.equal(lists.disagreements.length, 0, 'no verdict differs from the real connection');
  t.equal(lists.wrongCauses.length, 0, 'every cause is the planted fault');
  t.equal(lists.failedRemedies.length, 0, "each cause's commands bring its connection back");
  t.ok(lists.unknown.length < trials.length * CONNECTIONS * 0.02, 'under 2% are unknown');
  const expected = 'rule untranslated sysctl route link address neighbour tunnel mtu listener'.split(' ');
  if (!only) t.hasOwnProps(kinds, expected, 'each kind of cause came up');
});
