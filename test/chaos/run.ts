// Breaks the real cluster at random, and scores nodenet: node --import tsx test/chaos/run.ts
// docs/witnesses.md gives the method and the CHAOS_* variables.
import { numberFrom, withOwner } from './command.ts';

// These read the environment that command.ts has set.
const { dice } = await import('../packet/kernel/dice.ts');
const { startArena } = await import('./arena.ts');
const { randomFault } = await import('./faults.ts');
const { details, faultLabel, outcomeOf, tally } = await import('./score.ts');

const seed = process.env.CHAOS_SEED || `${Date.now()}`;
const count = numberFrom('CHAOS_COUNT', 300);
const clusters = numberFrom('CHAOS_CLUSTERS', 4);
const deadline = performance.now() + numberFrom('CHAOS_MINUTES', Infinity) * 60_000;
const only = new RegExp(process.env.CHAOS_ONLY ?? '');
const MAX_RESTARTS = 10;
/** A cluster stops when CHAOS_ONLY has picked none of this many faults. */
const MAX_PASSED_OVER = 2000;

const totals = tally();
const wanted = (broken) => totals.scored(broken) < count;
const goesOn = () => performance.now() < deadline && (wanted(true) || wanted(false));
let restarts = 0;

/** Each cluster has its own series of faults, so that the seed decides them however the clusters take turns. */
async function breakCluster(t, lane) {
  const arena = await startArena(t, lane.backend);
  const healthy = { failures: [], reports: await arena.reports() };
  if (healthy.reports.some(({ status }) => status !== 'ok'))
    throw new Error(`nodenet finds fault with the healthy cluster:\n${details(healthy)}`);
  for (let passedOver = 0; goesOn() && passedOver++ < MAX_PASSED_OVER;) {
    const number = `${lane.index}.${++lane.faults}`;
    const fault = randomFault(dice(`${seed} ${number}`), arena.targets);
    lane.last = faultLabel(fault);
    if (!only.test(`#${number} ${fault.kind} ${lane.last}`)) continue;
    passedOver = 0;
    const result = await arena.attempt(fault, wanted);
    const outcome = result.dropped ?? outcomeOf(fault, result);
    totals.add(fault.kind, outcome);
    console.log(`${outcome.padEnd(10)} #${number} ${lane.backend} ${lane.last}`);
    if (['missed', 'unnamed', 'critical', 'warned'].includes(outcome)) console.log(details(result));
    if (!result.dropped) console.log(`= ${(performance.now() / 60_000).toFixed(1)} min | ${totals.line()}`);
  }
}

async function runLane(index) {
  const lane = { index, backend: index % 2 === 0 ? 'vxlan' : 'host-gw', faults: 0, last: 'its start' };
  while (goesOn() && restarts <= MAX_RESTARTS) {
    try {
      return await withOwner((t) => breakCluster(t, lane));
    } catch (error) {
      restarts++;
      console.log(`Cluster ${index} is replaced after ${lane.last}\n${error.message}\n${error.cause?.message ?? ''}`);
    }
  }
}

console.log(
  `Seed ${seed}, on ${clusters} clusters, until ${count} faults have broken something and ${count} have not.`,
);
await Promise.all(Array.from({ length: clusters }, (_, index) => runLane(index)));
console.log(`\n${totals.table()}\n\nSeed ${seed}: ${totals.line()} | ${restarts} clusters replaced`);
process.exitCode = totals.meetsGoal() && restarts <= MAX_RESTARTS ? 0 : 1;
