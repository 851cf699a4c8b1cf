import { defineFact, type Facts } from '../../facts.ts';
import type { Store } from '../../packet/rule.ts';
import { hostProcesses, links } from '../basics.ts';
import { packetModel } from '../packet-model.ts';
import { podNetwork } from '../pods/network.ts';
import { kubeProxyEmbedded, kubeProxyProcess, reportedMode } from './kube-proxy.ts';
import { serviceRules } from './rules.ts';
import type { ProxyMode } from './set.ts';

export type ServiceProxy =
  | {
      kind: 'kube-proxy';
      /** Missing when it has written nothing and does not say. */
      mode: ProxyMode | undefined;
      store: Store | undefined;
      /** False when only its rules are seen. */
      running: boolean;
    }
  | { kind: 'replacement'; name: string }
  | { kind: 'none' };

/** Programs that can serve Services in kube-proxy's place. */
const replacements: Record<string, string> = { 'cilium-agent': 'cilium', ovnkube: 'ovn', 'antrea-agent': 'antrea' };

async function replacement(facts: Facts): Promise<string | undefined> {
  const network = await facts.ifKnown(podNetwork);
  if (network?.dataplane === 'ebpf' || network?.dataplane === 'ovs') return network.cni ?? network.dataplane;
  // kube-router makes this link only when it runs its own Service proxy.
  if ((await facts.get(links)).some(({ name }) => name === 'kube-dummy-if')) return 'kube-router';
  return (await facts.get(hostProcesses)).map(({ program }) => replacements[program]).find(Boolean);
}

/** What implements Services on this node. */
export const serviceProxy = defineFact(async (_, facts): Promise<ServiceProxy> => {
  const [{ live, others }, process, reported] = await Promise.all([
    facts.get(serviceRules),
    facts.get(kubeProxyProcess),
    facts.ifKnown(reportedMode),
  ]);
  const answers = process !== undefined || reported !== undefined;
  // Rules often stay behind when a replacement takes over.
  const name = answers ? undefined : await replacement(facts);
  if (name !== undefined) return { kind: 'replacement', name };
  if (!answers && !live) return { kind: 'none' };

  const embedded = await facts.get(kubeProxyEmbedded);
  // IPVS mode keeps its few helper rules in iptables.
  const store = live?.store ?? others.find(({ mode }) => mode === 'iptables')?.store;
  return { kind: 'kube-proxy', mode: reported ?? live?.mode, store, running: answers || embedded };
});

/** Whether kube-proxy uses IPVS. It is `opaque` where the tracer cannot follow it, as in a snapshot of the first release. */
export const ipvsUse = defineFact(async (_, facts): Promise<'ipvs' | 'opaque' | undefined> => {
  const proxy = await facts.get(serviceProxy);
  if (proxy.kind !== 'kube-proxy' || proxy.mode !== 'ipvs') return undefined;
  return (await (await facts.get(packetModel)).virtualServers?.()) ? 'ipvs' : 'opaque';
});
