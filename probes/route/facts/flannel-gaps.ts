import { messageOf } from '../../errors.ts';
import { defineRememberedFact } from '../../facts.ts';
import type { ApiNode } from '../../host/api/objects.ts';
import { graces, isWithin } from '../../node/age.ts';
import { clock } from '../../node/basics.ts';
import { otherNodes } from '../../node/pods/remotes.ts';
import { flannelPaths, type Gap, gapsSeenLocally, gapsToward } from './flannel-paths.ts';

const CONFIRMATIONS = 3;
const KEEP_SECONDS = 3600;

export interface FlannelGaps {
  gaps: Gap[];
  /** More nodes that seem cut off, by a page of nodes that can be an hour old. */
  unconfirmed: number;
  /** Why a node could not be read again. */
  failures: string[];
  /** Nodes that were read after that page, and are gone or have changed since. */
  newer: Map<string, { node: ApiNode | undefined; readAt: number }>;
}

export const flannelGaps = defineRememberedFact<FlannelGaps>(async (host, facts, previous) => {
  const paths = await facts.get(flannelPaths);
  const [listed, { now }] = await Promise.all([otherNodes(facts), facts.get(clock)]);
  const newer = new Map([...(previous?.newer ?? [])].filter(([, { readAt }]) => isWithin(KEEP_SECONDS, now, readAt)));
  const gapsOf = (node: ApiNode | undefined): Gap[] =>
    node?.ready && !isWithin(graces.joiningPeer, now, node.readyChangedAt ?? node.createdAt ?? 0)
      ? gapsToward(paths, node)
      : [];
  const suspects = listed.filter((node) => gapsOf(newer.has(node.name) ? newer.get(node.name)?.node : node).length > 0);

  const failures: string[] = [];
  const confirmed = suspects.slice(0, CONFIRMATIONS).map(async ({ name }) => {
    try {
      const node = await host.apiNode(name);
      newer.set(name, { node, readAt: now });
      return gapsOf(node);
    } catch (error) {
      failures.push(messageOf(error));
      return [];
    }
  });
  const named = (await Promise.all(confirmed)).flat();
  const judged = new Set([
    ...named.map(({ subnet }) => subnet),
    // A peer that is joining or leaving is between states.
    ...listed.filter(({ ready }) => !ready).flatMap(({ podCidrs }) => podCidrs),
    ...suspects.slice(CONFIRMATIONS).flatMap(({ podCidrs }) => (named.length > 0 ? podCidrs : [])),
  ]);
  const local = gapsSeenLocally(paths).filter(({ subnet }) => !judged.has(subnet));
  const unconfirmed = named.length > 0 ? Math.max(0, suspects.length - CONFIRMATIONS) : 0;
  return { gaps: [...named, ...local], unconfirmed, failures, newer };
});
