import { defineFact } from '../../facts.ts';
import { CLOSED_PORT, fromNode } from '../../flows/probed/origins.ts';
import { FEW_REPEATS, knocking, type Probe, probe } from '../../flows/probed/probe.ts';
import { nodeName } from '../../node/cluster.ts';
import type { PodSpace } from '../../node/pod-spaces.ts';
import { explainConnection } from '../../path/explain.ts';
import type { Attempt } from './attempts.ts';
import { tracedAttempts } from './traced-attempts.ts';

const PODS_A_CYCLE = 2;

export interface SilentPod {
  pod: PodSpace;
  /** A real connection that waits for it. */
  attempt: Attempt;
  knocks: Probe;
}

/**
 * Pods of this node that real connections wait for, and whose kernel does not even refuse a closed port. No app can
 * cause that, and the rules of the node and of the pod let that call pass. So the cause is one that nodenet does not read.
 */
export const silentPods = defineFact(async (host, facts): Promise<SilentPod[]> => {
  const [{ traced }, name] = await Promise.all([facts.get(tracedAttempts), facts.get(nodeName)]);
  const waitedFor = new Map<string, Omit<SilentPod, 'knocks'>>();
  for (const { attempt, faults } of traced) {
    const { to, entry, address } = attempt;
    if (to.kind === 'pod' && to.pod.settled && faults.length === 0)
      waitedFor.set(entry?.server ?? address, { pod: to.pod, attempt });
  }
  const found = [...waitedFor].slice(0, PODS_A_CYCLE).map(async ([address, waiting]): Promise<SilentPod[]> => {
    const to = { address, port: CLOSED_PORT };
    const call = { from: { kind: 'node', node: name }, to, protocol: 'tcp' } as const;
    const { verdict, causes } = await explainConnection([{ name, host, facts }], call);
    const mustAnswer = verdict === 'works' || (verdict === 'fails' && causes.every(({ kind }) => kind === 'listener'));
    if (!mustAnswer) return [];
    const target = { ...to, name: 'a closed port of that pod', protocol: 'tcp' } as const;
    const plan = { first: FEW_REPEATS, repeats: 0, send: knocking(host) };
    const [knocks] = await probe(facts, fromNode, target, plan);
    return knocks?.health === 'dead' ? [{ ...waiting, knocks }] : [];
  });
  return (await Promise.all(found)).flat();
});
