import { families, familyOf } from '../../address.ts';
import { Absent } from '../../errors.ts';
import { defineFact, defineRememberedFact, type Facts } from '../../facts.ts';
import { DEFAULT_NAMESPACE, PROBE_LABEL } from '../../host/api/peers.ts';
import { isWithin } from '../../node/age.ts';
import { clock } from '../../node/basics.ts';
import { packetModel } from '../../node/packet-model.ts';
import { podSpaces } from '../../node/pod-spaces.ts';
import { knownPods, podName } from '../../node/pods/known.ts';
import { podNetwork } from '../../node/pods/network.ts';
import { entersPolicyEngine } from '../network-policy.ts';

/** Nothing listens on it, so the kernel itself answers. */
export const CLOSED_PORT = 20261;
/** A policy engine needs a moment to let a new pod's packets pass. */
const NEW_POD_SECONDS = 5;

export interface ProbePod {
  kind: 'pod';
  /** namespace/name */
  name: string;
  addresses: string[];
  netns: string;
}

/** Where a probe is sent from. */
export type Origin = ProbePod | { kind: 'node'; netns?: undefined };

export const fromNode: Origin = { kind: 'node' };

/** Nobody else's pod is ever used, so besides its name it must be in nodenet's own namespace, where no tenant can put one. */
export const probePod = defineFact(async (host, facts): Promise<ProbePod> => {
  const namespace = (await host.ownNamespace()) ?? DEFAULT_NAMESPACE;
  const [network, known, { now }] = await Promise.all([facts.get(podNetwork), facts.get(knownPods), facts.get(clock)]);
  const unfit = known.all.filter(
    ({ api, sandbox }) =>
      (api && (api.deleting || api.labels['app.kubernetes.io/name'] !== PROBE_LABEL)) ||
      isWithin(NEW_POD_SECONDS, now, sandbox?.createdAt ?? 0),
  );
  const isFit = ({ name = '' }): boolean =>
    name.startsWith(`${namespace}/`) && /\/.*nodenet.*-probe-\w{5}$/.test(name) && !unfit.map(podName).includes(name);
  // Looking for namespaces costs more than looking at names.
  const pod = network.pods.some(isFit) ? (await facts.get(podSpaces)).find(isFit) : undefined;
  if (pod?.name === undefined) throw new Absent('no probe pod runs here');
  const { name, addresses, netns } = pod;
  if (netns === undefined) throw new Absent("the probe pod's network namespace was not found");
  // This rejects, with the reason, where the agent cannot enter it.
  await host.knock({ address: '127.0.0.1', port: CLOSED_PORT, protocol: 'tcp', netns });
  return { kind: 'pod', name, addresses, netns };
});

/** The probe pod, if it can call this address, and then the node. */
export async function originsFor(facts: Facts, address: string): Promise<Origin[]> {
  const pod = await facts.ifKnown(probePod);
  return pod?.addresses.some((own) => familyOf(own) === familyOf(address)) ? [pod, fromNode] : [fromNode];
}

/** For a check's reason: nothing, or why its probes came from the node alone. */
export function podProbeLimit(facts: Facts): Promise<string[]> {
  return facts.get(probePod).then(
    () => [],
    (error: unknown) => [`nothing was sent from a pod, because ${error instanceof Error ? error.message : ''}`],
  );
}

/** A single `check`, or an agent's first cycle. No later cycle can be waited for, so it sends more and tells at once. */
export const isFirstPass = defineRememberedFact<boolean>((_host, _facts, previous) =>
  Promise.resolve(previous === undefined),
);

/** Something here enforces NetworkPolicy, so other nodes do too. */
export const enforcesPolicy = defineFact(async (_, facts) => {
  const { cni, dataplane } = await facts.get(podNetwork);
  if (dataplane !== 'netfilter' || cni === 'calico' || cni === 'canal') return true;
  const model = await facts.get(packetModel);
  const tables = (await Promise.all(families.map((family) => model.tables(family)))).flat();
  const entries = tables.flatMap((table) =>
    table.baseChains.filter(({ hook }) => hook === 'forward').map(({ chain }) => table.rules(chain)),
  );
  return (
    tables.some(({ table }) => table.endsWith('-network-policies')) ||
    (await Promise.all(entries)).some((rules) => rules?.some(entersPolicyEngine))
  );
});

/** When that cannot be told, silence must not be taken for a fault. */
export const mayEnforcePolicy = async (facts: Facts): Promise<boolean> => (await facts.ifKnown(enforcesPolicy)) ?? true;
