import type { Facts } from '../../facts.ts';
import type { Remedy } from '../../finding.ts';
import { kubeProxyRestart } from './kube-proxy.ts';

export async function restartRemedy(facts: Facts): Promise<Remedy> {
  const commands = await facts.get(kubeProxyRestart);
  return commands.length > 0
    ? { text: 'Restart kube-proxy on this node: it then writes all its rules again.', commands }
    : { text: 'kube-proxy is not running on this node. Start it, or find why its pod does not stay up.' };
}
