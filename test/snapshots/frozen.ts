// The snapshots of released versions. They are never recorded again. `frozen.json` holds what each must give.
import { readFileSync } from 'node:fs';
import { assemble } from '../../agent/assemble.ts';
import { observe, sampleCounters, withFacts } from '../../agent/cycle.ts';
import { Ledger } from '../../agent/ledger.ts';
import { readSnapshot } from '../../agent/snapshot-file.ts';
import { replayMachine } from '../../probes/host/recording.ts';
import { checks } from '../../probes/registry.ts';

export const expected = JSON.parse(readFileSync(new URL('frozen.json', import.meta.url), 'utf8'));

export const readFrozen = (name) => readSnapshot(`test/snapshots/frozen/${name}.json.gz`);

/** The report of a snapshot. `more` are further checks, and `prepare` may change the facts first. */
export async function replay({ recording, settings }, { more = [], prepare = () => {} } = {}) {
  const context = { machine: replayMachine(recording), settings };
  const seen = await withFacts(context, { memory: await sampleCounters(context) }, (facts, host) => {
    prepare(facts, host);
    return observe(facts, [...checks, ...more]);
  });
  return assemble(seen, new Ledger([])).report;
}

export const gist = ({ status, findings }) => ({
  status,
  findings: findings.map(({ id, severity, check, subject }) => `${id} ${severity} ${check}: ${subject}`),
});
