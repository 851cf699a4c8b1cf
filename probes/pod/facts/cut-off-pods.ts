import { addressOf, familyOf, isUnspecified } from '../../address.ts';
import { messageOf } from '../../errors.ts';
import { defineRememberedFact, Facts } from '../../facts.ts';
import type { Host } from '../../host/host.ts';
import { namespaceOf } from '../../host/intercept.ts';
import { nodeName } from '../../node/cluster.ts';
import { type PodSpace, podSpaces } from '../../node/pod-spaces.ts';
import { type Pod, podLabel, site } from '../../path/space.ts';
import type { Fault, NamedSite } from '../../path/way.ts';
import { examine } from './examine.ts';

/** Entering a pod costs five child processes or more. These limits keep a cycle's cost from growing with the pods. */
const SUSPECTS = 8;
const IN_TURN = { first: 3, later: 1 };
/** Of how many pods the kernel is asked in turn whether their routes or rules have changed. */
const ASKED = 10;

export interface CutOffPod {
  pod: PodSpace;
  fault: Fault;
}

export interface CutOffPods {
  found: CutOffPod[];
  /** How many pods were looked at. */
  total: number;
  /** Why a pod could not be entered. */
  unseen: string[];
  /** Why a pod could not be judged. */
  failures: string[];
  /** How each pod looked from outside when it was last entered, the longest ago first. */
  entered: Map<string, string>;
  /** The version of each pod's routes and rules, the one that was asked longest ago first. */
  versions: Map<string, string>;
}

/** Returns the pods that `known` does not hold, and then the others in its order. */
function longestWaitingFirst(pods: PodSpace[], known: Map<string, string>): PodSpace[] {
  const places = new Map([...known.keys()].map((label, index) => [label, index]));
  return pods.toSorted((a, b) => (places.get(podLabel(a)) ?? -1) - (places.get(podLabel(b)) ?? -1));
}

/** Asks the next pods, puts their versions into `versions`, and returns those that have changed. */
async function changedAmong(host: Host, pods: PodSpace[], versions: Map<string, string>): Promise<PodSpace[]> {
  const asked = longestWaitingFirst(pods, versions).slice(0, ASKED);
  const versionOf = async ({ netns }: PodSpace): Promise<string> =>
    netns === undefined
      ? ''
      : namespaceOf(host, netns)
          .networkVersion()
          .catch(() => '');
  const now = await Promise.all(asked.map(versionOf));
  return asked.filter((pod, index) => {
    const [before, version = ''] = [versions.get(podLabel(pod)), now[index]];
    versions.delete(podLabel(pod));
    versions.set(podLabel(pod), version);
    return before !== undefined && before !== version;
  });
}

/** Returns, for a pod on a bridge, the node's fixed entries that may send its frames astray. They are rare there. */
async function fixedEntries({ space, pods }: NamedSite): Promise<(pod: PodSpace) => unknown[]> {
  const bridges = [...new Set(pods.flatMap(({ veth }) => (veth?.port && veth.master) ?? []))];
  if (bridges.length === 0) return () => [];
  const pinned = (await Promise.all(bridges.map((name) => space.pinnedMacs(name)))).flat();
  const onBridge = (await space.neighbours()).filter(({ device }) => bridges.includes(device));
  const known = new Map(onBridge.map((it) => [it.address, it]));
  return ({ addresses, vethName }) =>
    addresses.flatMap((address) => {
      const { mac, states = [] } = known.get(address) ?? {};
      const astray = pinned.filter((it) => it.port !== vethName && (mac ?? it.mac) === it.mac);
      return [...astray, ...(states.includes('PERMANENT') ? [mac] : [])];
    });
}

/** Returns a test for whether /proc, or the node's links, give a reason to enter a pod. */
function suspicion({ space: { links }, pods }: NamedSite): (pod: PodSpace) => boolean {
  const own = new Set(links.flatMap(({ addresses }) => addresses.map(({ cidr }) => addressOf(cidr))));
  const macs = new Set(links.map(({ mac }) => mac));
  const claimed = new Set(pods.map(({ vethName }) => vethName));
  const hasLooseVeth = links.some(
    ({ name, kind, carrier, master, addresses }) =>
      kind === 'veth' &&
      !claimed.has(name) &&
      (!carrier || (!master && addresses.every(({ scope }) => scope !== 'global'))),
  );
  const isGateway = (address: string): boolean =>
    own.has(address) || isUnspecified(address) || /^(169\.254\.|fe80:)/.test(address);
  return ({ glance, addresses, veth }) =>
    !glance ||
    (!veth && hasLooseVeth) ||
    addresses.some((address) => !glance.addresses.includes(address)) ||
    !glance.gateways.some((gateway) => familyOf(gateway) === familyOf(addresses[0] ?? '') && isGateway(gateway)) ||
    glance.fixedMacs.some((mac) => !macs.has(mac));
}

async function namedSite(facts: Facts): Promise<NamedSite> {
  await facts.get(podSpaces);
  return { ...(await facts.get(site)), name: (await facts.ifKnown(nodeName)) ?? 'here' };
}

/** Every pod is judged from the node's side. Those that look wrong are entered, and a few others in turn. */
export const cutOffPods = defineRememberedFact<CutOffPods>(async (host, facts, previous) => {
  const node = await namedSite(facts);
  const pods = node.pods.filter(({ settled }) => settled);
  const labels = new Set(pods.map(podLabel));
  const stillHere = (known?: Map<string, string>): Map<string, string> =>
    new Map([...(known ?? [])].filter(([label]) => labels.has(label)));
  const [entered, versions] = [stillHere(previous?.entered), stillHere(previous?.versions)];
  const changed = await changedAmong(host, pods, versions);
  // One that finds no room among the suspects is then early in turn.
  for (const pod of changed) entered.delete(podLabel(pod));
  const waiting = longestWaitingFirst(pods, entered);
  const [isSuspect, before] = [suspicion(node), new Set(previous?.found.map(({ pod }) => podLabel(pod)))];
  const fixed = await fixedEntries(node);
  const lookOf = (pod: PodSpace): string => JSON.stringify([pod.netns, pod.glance, pod.veth?.carrier, fixed(pod)]);
  const suspects = [
    ...pods.filter((pod) => before.has(podLabel(pod))),
    ...waiting.filter((pod) => (isSuspect(pod) || fixed(pod).length > 0) && entered.get(podLabel(pod)) !== lookOf(pod)),
    ...changed,
  ];
  const chosen = new Set([...new Set(suspects)].slice(0, SUSPECTS));
  for (const pod of waiting.filter((it) => !chosen.has(it)).slice(0, IN_TURN[previous ? 'later' : 'first']))
    chosen.add(pod);

  const [failures, closed] = [new Map<PodSpace, string>(), new Map<PodSpace, string>()];
  const seen = await Promise.all(
    pods.map(async (pod): Promise<CutOffPod[]> => {
      try {
        const opened: Pod = chosen.has(pod) ? await node.open(pod) : pod;
        if (opened.closed !== undefined) closed.set(pod, opened.closed);
        const fault = await examine(node, opened);
        if (chosen.has(pod)) entered.delete(podLabel(pod));
        if (chosen.has(pod) && !fault) entered.set(podLabel(pod), lookOf(pod));
        return fault ? [{ pod, fault }] : [];
      } catch (error) {
        failures.set(pod, `cannot tell whether pod ${podLabel(pod)} is cut off: ${messageOf(error)}`);
        return [];
      }
    }),
  );

  // A pod that ends loses its link first. So a fault counts only if the pod is still there afterwards, and still has it.
  const later = seen.flat().length + failures.size > 0 ? await namedSite(new Facts(host, facts.settings)) : node;
  const sameAs = (pod: PodSpace): PodSpace | undefined =>
    later.pods.find((it) => it.settled && podLabel(it) === podLabel(pod) && it.pid === pod.pid);
  const confirmed = seen.flat().map(async ({ pod, fault }): Promise<CutOffPod[]> => {
    const same = sameAs(pod);
    const again = same && (await examine(later, chosen.has(pod) ? await later.open(same) : same));
    return again?.subject === fault.subject ? [{ pod, fault: { ...fault, ...(await fault.refine?.()) } }] : [];
  });
  return {
    found: (await Promise.all(confirmed)).flat(),
    total: pods.length,
    unseen: [...closed].map(([pod, why]) => `pod ${podLabel(pod)} was seen from the node's side only: ${why}`),
    failures: [...failures].flatMap(([pod, why]) => (sameAs(pod) ? why : [])),
    entered,
    versions,
  };
});
