import { defineFact, type Facts } from '../../facts.ts';
import { mayEnforcePolicy } from '../../flows/probed/origins.ts';
import type { Tracked } from '../../host/activity/tracked.ts';
import { graces, isWithin } from '../../node/age.ts';
import { clock } from '../../node/basics.ts';
import type { Host } from '../../host/host.ts';
import type { RemoteSubnet } from '../../node/pods/network.ts';
import { grouped } from '../wording.ts';
import { type Attempt, placeFinder, unansweredAttempts, workingEntries } from './attempts.ts';
import { classOf, SERVERS_OF_A_CLASS, type TracedAttempt, tracedAttempts } from './traced-attempts.ts';

/** In a sample of a large table, the connections that work may just have been missed. */
const SERVERS_IN_A_SAMPLE = 20;

export interface FailingClass {
  /** Missing for the class of all egress. */
  peer?: RemoteSubnet;
  attempts: Attempt[];
  /** A connection that works beside them. */
  control: Tracked;
  /** One of them, for which this node holds no cause. */
  example: TracedAttempt;
}

/** A peer that is down, or has only just come back, is that peer's finding. */
async function isUnsettled(host: Host, facts: Facts, { nodeName }: RemoteSubnet): Promise<boolean> {
  if (nodeName === undefined) return false;
  const { now } = await facts.get(clock);
  return host.apiNode(nodeName).then(
    (node) => !node?.ready || isWithin(graces.joiningPeer, now, node.readyChangedAt ?? 0),
    () => false,
  );
}

/** All egress of pods, or all traffic to one node's pods, that leaves this node and gets no answer while a control does. */
export const failingClasses = defineFact(async (host, facts): Promise<FailingClass[]> => {
  // Without an entry, the packet may never have left: eBPF policy drops it before the node sees it.
  const left = (await facts.get(unansweredAttempts)).all.filter(
    ({ entry, from, to }) => entry && from.kind === 'pod' && (to.kind === 'outside' || to.kind === 'peer'),
  );
  if (left.length === 0) return [];
  const [answered, placeOf, { traced }] = await Promise.all([
    facts.get(workingEntries),
    facts.get(placeFinder),
    facts.get(tracedAttempts),
  ]);
  const working = answered.entries.map((entry) => ({
    ...entry,
    from: placeOf(entry.source),
    to: placeOf(entry.server),
  }));

  const classes = grouped(left, classOf).map(async ([name, alike]): Promise<FailingClass[]> => {
    const peer = alike[0].to.kind === 'peer' ? alike[0].to.remote : undefined;
    const lastAnswer = working.find((it) => it.from.kind === 'pod' && classOf(it) === name)?.idle ?? Infinity;
    const attempts = alike.filter(({ entry }) => (entry?.idle ?? Infinity) < lastAnswer);
    const since = Math.max(...attempts.map(({ entry }) => entry?.longestIdle ?? 0));
    const recent = working.filter(({ idle }) => idle <= since);
    const control = peer
      ? recent.find(({ source, server }) => [source, server].includes(peer.node ?? ''))
      : (recent.find(({ from, to }) => from.kind === 'node' && to.kind === 'outside') ??
        recent.find(({ to }) => to.kind === 'inside' || to.kind === 'peer'));
    const servers = new Set(attempts.map(({ entry }) => entry?.server));
    const looked = traced.filter(({ attempt }) => classOf(attempt) === name);
    const [example] = looked;
    if (!control || !example || looked.some(({ explanation }) => explanation.causes.length > 0)) return [];
    if (servers.size < (answered.complete ? SERVERS_OF_A_CLASS : SERVERS_IN_A_SAMPLE)) return [];
    // NetworkPolicy on the peer cannot be seen from here.
    if (peer && ((await mayEnforcePolicy(facts)) || (await isUnsettled(host, facts, peer)))) return [];
    return [{ peer, attempts, control, example }];
  });
  return (await Promise.all(classes)).flat();
});
