// The short form of test/chaos/run.ts.
import t from 'tap';
import { startArena } from '../chaos/arena.ts';
import { randomFault } from '../chaos/faults.ts';
import { details, faultLabel, outcomeOf, tally } from '../chaos/score.ts';
import { needsCluster } from '../lab/cluster.ts';
import { dice } from '../packet/kernel/dice.ts';

// kube-proxy writes its rules in a different order each time. These faults of the seed do not depend on that order.
const SEED = 'tune';
const NUMBERS = [2, 3, 6, 8, 12, 17, 27];

t.setTimeout(900_000);
t.test('random faults on the real cluster', { skip: needsCluster(), timeout: 900_000 }, async (t) => {
  const arena = await startArena(t, 'vxlan');
  const totals = tally();
  for (const number of NUMBERS) {
    const fault = randomFault(dice(`${SEED} 0.${number}`), arena.targets);
    const result = await arena.attempt(fault);
    if (result.dropped) continue;
    const outcome = outcomeOf(fault, result);
    totals.add(fault.kind, outcome);
    t.notMatch(outcome, /missed|critical/, `${outcome}: ${faultLabel(fault)}`, { seen: details(result) });
  }
  t.ok(totals.scored(true) >= 3 && totals.scored(false) >= 1, totals.line());
});
