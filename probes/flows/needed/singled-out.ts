// The needed flows are traced for one pod here and one elsewhere. A route or a rule for one address stops none of those,
// and if it refuses at once, it leaves no stuck connection either. So the pods that are named get flows of their own.
import { addressOf, canonical, familyOf, isAddress, isSingle } from '../../address.ts';
import type { Facts } from '../../facts.ts';
import type { Route } from '../../host/net/routing.ts';
import { whileSame } from '../../memoized.ts';
import { packetModel } from '../../node/packet-model.ts';
import { podNetwork } from '../../node/pods/network.ts';
import { isCalicoRoute } from '../../node/pods/remotes.ts';
import type { Rule } from '../../packet/rule.ts';
import { rangeFinder } from '../../range-finder.ts';
import { ANY_PORT, type Choices, type End } from '../flow.ts';
import type { Surroundings } from '../surroundings.ts';
import { MAX_PODS } from './pod-flows.ts';

const MAX_NAMED_PODS = 3;
/** A long list of blocked addresses must not slow each cycle. */
const MAX_ADDRESSES = 200;

function singles(named: (string | undefined)[]): string[] {
  const addresses = named.flatMap((it) => (it !== undefined && isSingle(it) ? addressOf(it) : []));
  return addresses.slice(0, MAX_ADDRESSES).filter(isAddress).map(canonical);
}

/** A route to a pod's own link is the CNI's, and singles nothing out. */
const namedByRoutes = whileSame((routes: Route[]) =>
  singles(
    routes
      .filter((it) => !isCalicoRoute(it) && it.table !== 'local')
      .filter(({ type, hops }) => type !== 'unicast' || !/^(cali|veth)/.test(hops[0]?.device ?? ''))
      .map(({ dst }) => dst),
  ),
);

const namedByRules = whileSame((rules: Rule[]) =>
  singles(
    rules
      .filter(({ target }) => target === 'DROP' || target === 'REJECT')
      .flatMap(({ selector: { src, dst } }) => [src, dst]),
  ),
);

/** Only base chains are read, because those are at hand. NetworkPolicy names its pods in chains of its own. */
async function namedAddresses(facts: Facts, { family }: Surroundings): Promise<string[]> {
  const model = await facts.get(packetModel);
  const chains = (await model.tables(family)).flatMap((table) =>
    table.baseChains
      .filter(({ type, hook }) => type === 'filter' && hook !== 'input' && hook !== 'output')
      .map(async ({ chain }) => namedByRules((await table.rules(chain)) ?? [])),
  );
  return [
    ...namedByRoutes(await model.routes(family)),
    ...singles((await model.routingRules(family)).flatMap(({ src, dst }) => [src, dst])),
    ...(await Promise.all(chains)).flat(),
  ].filter((address) => familyOf(address) === family);
}

/** Both ways between each such pod and the pods on the other side of the uplink. */
export async function singledOutFlows(facts: Facts, around: Surroundings): Promise<Choices[]> {
  const { cloudAddresses, remotes } = await facts.get(podNetwork);
  // A cloud's network has a routing rule for every pod.
  if (cloudAddresses) return [];
  const remoteOf = rangeFinder(remotes, ({ subnet }) => subnet);
  const both = (named: End, others: End[]): Choices[] => {
    const common = { kind: 'singled-out', protocol: 'tcp', port: ANY_PORT } as const;
    return [
      others.map((to) => ({ ...common, from: named, to })),
      others.map((from) => ({ ...common, from, to: named })),
    ];
  };
  const flows: Choices[] = [];
  for (const address of new Set(await namedAddresses(facts, around))) {
    const pod = around.pods.find((it) => it.address === address && it.observed);
    const remote = pod || around.local.has(address) ? undefined : remoteOf(address);
    if (pod) flows.push(...both({ ...pod, name: `pod ${address}` }, around.remotePods.slice(0, 1)));
    else if (remote?.observed && !isSingle(remote.subnet)) {
      const end = { name: `pod ${address}`, address, observed: false, device: remote.device };
      flows.push(...both(end, around.pods.slice(0, MAX_PODS)));
    }
    if (flows.length === 2 * MAX_NAMED_PODS) break;
  }
  return flows;
}
