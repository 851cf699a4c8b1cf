import { defineRememberedFact, type Facts } from '../../facts.ts';
import type { Host } from '../../host/host.ts';
import { nodeName } from '../../node/cluster.ts';
import { serviceRules } from '../../node/services/rules.ts';
import type { Connection, Explanation, PathCause, Source } from '../../path/connection.ts';
import { explainConnection } from '../../path/explain.ts';
import { grouped } from '../wording.ts';
import { type Attempt, attemptKey, placeFinder, unansweredAttempts, workingEntries } from './attempts.ts';

/** Each may need a pod's namespace to be read in depth. */
const TRACES_A_CYCLE = 6;
/** One or two servers may well be dead. */
export const SERVERS_OF_A_CLASS = 3;

export interface TracedAttempt {
  attempt: Attempt;
  explanation: Explanation;
  /** Those of its causes that are this node's fault. */
  faults: PathCause[];
}

export interface TracedAttempts {
  traced: TracedAttempt[];
  /** For each attempt that is still failing: how many cycles ago it was found blameless. A blamed one has -1. */
  rested: Map<string, number>;
}

/** Attempts that fail together point at the way, and not at one server. */
export const classOf = ({ to }: Pick<Attempt, 'to'>): string =>
  to.kind === 'peer' ? `peer ${to.remote.nodeName ?? to.remote.node ?? to.remote.subnet}` : to.kind;

/** A dead server, a Service with no endpoints and NetworkPolicy are not faults of the node. A wrong MTU stops no SYN. */
function isFault({ kind, check }: PathCause, { from, to }: Attempt): boolean {
  // The link and the address of a pod that is starting or ending come and go.
  if (['link', 'address'].includes(kind) && [from, to].some((end) => end.kind === 'pod' && !end.pod.settled))
    return false;
  return !['listener', 'proxy', 'network-policy', 'mtu'].includes(kind) && check !== 'path.no-pod';
}

async function isService(host: Host, facts: Facts, { address, port, protocol, to }: Attempt): Promise<boolean> {
  const rules = await facts.ifKnown(serviceRules);
  const isThisPort = (it: { port: number; protocol: string }): boolean => it.port === port && it.protocol === protocol;
  if ((await rules?.at(address))?.some(isThisPort)) return true;
  // Only the API server can tell a Service whose rule is gone from one that was deleted.
  if (!rules?.live || to.kind !== 'service-range') return false;
  return (await host.apiServiceAt(address).catch(() => undefined))?.ports.some(isThisPort) ?? false;
}

function sourceOf({ from, source: address }: Attempt, node: string): Source {
  if (from.kind === 'pod') return { kind: 'pod', address, node, name: from.pod.name, netns: from.pod.netns };
  return from.kind === 'node' ? { kind: 'node', node, address } : { kind: 'outside', address, node };
}

/** A site that routes the pod range needs no masquerade, and looks the same. So one dead server must not be blamed on it. */
async function needsMasquerade(facts: Facts, { address, entry }: Attempt): Promise<boolean> {
  const [{ all }, placeOf, answered] = await Promise.all([
    facts.get(unansweredAttempts),
    facts.get(placeFinder),
    facts.ifKnown(workingEntries),
  ]);
  const outward = (answered?.entries ?? []).filter(({ server }) => placeOf(server).kind === 'outside');
  const callsOf = (kind: string): typeof outward => outward.filter(({ source }) => placeOf(source).kind === kind);
  if (callsOf('pod').some(({ idle }) => idle < (entry?.longestIdle ?? Infinity))) return false;
  const failing = all.filter(({ from, to }) => from.kind === 'pod' && to.kind === 'outside').map((it) => it.address);
  return new Set(failing).size >= SERVERS_OF_A_CLASS || callsOf('node').some((it) => it.address === address);
}

async function traceOne(host: Host, facts: Facts, attempt: Attempt): Promise<TracedAttempt> {
  const { address, port, protocol, sport } = attempt;
  const name = await facts.get(nodeName);
  const to = { address, port, service: await isService(host, facts, attempt) };
  const connection: Connection = { from: sourceOf(attempt, name), to, protocol, sport };
  const explanation = await explainConnection([{ name, host, facts }], connection);
  // Where a newer connection of the same flow works, the model has missed something, or the fault is over.
  const failedAgo = attempt.entry?.idle ?? Infinity;
  const working = ((await facts.ifKnown(workingEntries))?.entries ?? []).filter(
    (it) => attemptKey(it) === attemptKey(attempt) && it.idle < Math.min(failedAgo, 3),
  );
  const isRouted =
    explanation.causes.some(({ kind }) => kind === 'masquerade') && !(await needsMasquerade(facts, attempt));
  const causes = explanation.causes.filter(({ kind }) => kind !== 'masquerade' || !isRouted);
  const faults = causes.filter(
    (cause) => isFault(cause, attempt) && !working.some(({ server }) => server === cause.destination.address),
  );
  return { attempt, explanation, faults };
}

/** A few of the failing connections, each followed through this node. Blamed ones stay, and the others take turns. */
export const tracedAttempts = defineRememberedFact<TracedAttempts>(async (host, facts, previous) => {
  // A pod that is gone is a dead server, whatever the node's routes now say of its address.
  const attempts = (await facts.get(unansweredAttempts)).all.filter(({ to }) => to.kind !== 'no-pod');
  const restOf = (attempt: Attempt): number => previous?.rested.get(attemptKey(attempt)) ?? Number.MAX_SAFE_INTEGER;
  const urgency = (attempt: Attempt): number => (restOf(attempt) < 0 ? Infinity : restOf(attempt));
  const byUrgency = attempts.toSorted((a, b) => urgency(b) - urgency(a) || Number(!a.socket) - Number(!b.socket));
  // One of each class comes first, so that a flood of calls to one dead server hides nothing else.
  const chosen = grouped(byUrgency, classOf)
    .flatMap(([, alike]) => alike.map((attempt, turn) => ({ attempt, turn })))
    .sort((a, b) => a.turn - b.turn)
    .slice(0, TRACES_A_CYCLE);
  const traced = await Promise.all(chosen.map(({ attempt }) => traceOne(host, facts, attempt)));

  const rested = new Map(attempts.map((attempt) => [attemptKey(attempt), Math.min(restOf(attempt), 2 ** 30) + 1]));
  for (const { attempt, faults } of traced) rested.set(attemptKey(attempt), faults.length > 0 ? -1 : 0);
  return { traced, rested };
});
