import { defineFact } from '../../facts.ts';
import { byText } from '../../text.ts';
import { serviceRules } from './rules.ts';
import type { NodePort } from './set.ts';

/** The NodePorts that kube-proxy serves or refuses here, in order. */
export const nodePorts = defineFact(async (_, facts): Promise<NodePort[]> => {
  const all = (await (await facts.get(serviceRules)).live?.nodePorts()) ?? [];
  const distinct = new Map(all.map((it) => [`${it.port}/${it.protocol}`, it]));
  return [...distinct.values()].sort((a, b) => a.port - b.port || byText(a.protocol, b.protocol));
});
