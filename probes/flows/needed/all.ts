import { messageOf } from '../../errors.ts';
import { defineFact } from '../../facts.ts';
import { isRecent } from '../../node/age.ts';
import { packetModel } from '../../node/packet-model.ts';
import { podNetwork } from '../../node/pods/network.ts';
import { ipvsUse, serviceProxy } from '../../node/services/proxy.ts';
import type { Choices } from '../flow.ts';
import { surroundings } from '../surroundings.ts';
import { agentFlows, kubeletFlows, listenerFlows, tunnelFlows } from './host-flows.ts';
import { egressFlows, hostPortFlows, nodePortFlows } from './outside-flows.ts';
import { ownFlows } from './own-flows.ts';
import { podFlows, serviceFlows } from './pod-flows.ts';
import { singledOutFlows } from './singled-out.ts';

export interface NeededFlows {
  flows: Choices[];
  /** What is left out, and why. */
  limits: string[];
  /** Flows that could not be worked out, and why. */
  gaps: string[];
}

const carriers = {
  ebpf: 'eBPF carries them',
  ovs: 'Open vSwitch carries them',
  direct: "they bypass the node's stack",
};

/** The flows that this node must carry. */
export const neededFlows = defineFact(async (host, facts): Promise<NeededFlows> => {
  const found = await facts.get(surroundings);
  // Until the first pod, the CNI and kube-proxy may still be adding the rules and sysctls that it will need.
  const starting = found.every(({ pods }) => pods.every(({ observed }) => !observed)) && (await isRecent(facts));
  const families = starting ? found.map((around) => ({ ...around, pods: [] })) : found;
  const [{ dataplane }, proxy] = await Promise.all([facts.get(podNetwork), facts.get(serviceProxy)]);
  const throughNetfilter = dataplane === 'netfilter';
  const limits: string[] = [];
  if (!throughNetfilter) limits.push(`pod and Service flows are not traced, because ${carriers[dataplane]}`);
  else if (proxy.kind === 'replacement')
    limits.push(`Service flows are not traced, because ${proxy.name} carries them`);
  else if ((await facts.get(ipvsUse)) === 'opaque') limits.push('Service flows are traced only as far as IPVS');
  if (families.length === 0) limits.push('no flow is traced, because the node has no address');
  else if (throughNetfilter && families.every(({ pods }) => pods.length === 0)) {
    const why = starting ? 'has only just started, and shows no pod' : 'shows no pod and no pod subnet';
    limits.push(`pod flows are not traced, because the node ${why}`);
  }

  const tables = await (await facts.get(packetModel)).tables('ipv4');
  for (const { table } of tables.filter(({ unread }) => unread)) {
    limits.push(`the nftables table bridge ${table} is not traced, and may drop packets on a bridge`);
  }

  const primary =
    families.find(({ apiServers }) => apiServers.length > 0) ??
    families.find(({ node }) => node.observed) ??
    families[0];
  // These need the list of sockets, and losing it must not hide a fault in the other flows.
  const gaps: string[] = [];
  const gap =
    (what: string) =>
    (error: unknown): never[] => {
      gaps.push(`cannot tell ${what}: ${messageOf(error)}`);
      return [];
    };
  const perFamily = families.map(async (around) => {
    const single = await Promise.all([
      around === primary ? kubeletFlows(host, facts, around).catch(gap("the kubelet's callers")) : [],
      tunnelFlows(facts, around),
      listenerFlows(host, facts, around).catch(gap('which ports other nodes call')),
    ]);
    const ofPods = throughNetfilter ? await Promise.all([serviceFlows(facts, around), podFlows(facts, around)]) : [];
    // Their loss is no fault, so it is none either if they cannot be worked out, as from an older snapshot.
    const outside = throughNetfilter && around.pods.length > 0 ? [egressFlows, nodePortFlows, hostPortFlows] : [];
    const optional = await Promise.all(outside.map((list) => list(facts, around).catch(() => [])));
    const named = throughNetfilter ? await singledOutFlows(facts, around).catch(() => []) : [];
    const traceable = [...single.flat(), ...(await agentFlows(facts, around, single[0]).catch(() => []))].filter(
      ({ from }) => throughNetfilter || !around.pods.some((pod) => pod.address === from.address),
    );
    return [...ofPods.flat(), ...traceable.map((flow) => [flow]), ...named, ...optional.flat()];
  });
  const flows = (await Promise.all(perFamily)).flat();

  const ends = throughNetfilter ? families : families.map((around) => ({ ...around, pods: [] }));
  for (const own of facts.settings.flows ?? []) {
    const listed = await ownFlows(facts, ends, own).catch(gap(`where the flow "${own.name}" goes`));
    if (typeof listed === 'string') limits.push(`the flow "${own.name}" is not traced, because ${listed}`);
    else flows.push(...listed);
  }
  return { flows: flows.filter((choices) => choices.length > 0), limits, gaps };
});
