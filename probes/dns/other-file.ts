import type { Facts } from '../facts.ts';
import type { Remedy } from '../finding.ts';
import { reconfigure } from '../node/kubelet/reconfigure.ts';
import { usableResolvConf } from '../node/resolv-conf.ts';

/** Points the kubelet at a resolv.conf that works in a pod. */
export async function useOtherFile(facts: Facts, then: string): Promise<Remedy> {
  const usable = await facts.ifKnown(usableResolvConf);
  if (usable !== undefined) return reconfigure(facts, 'resolvConf', usable, then);
  const text = "Write the real upstream nameservers into a file, make that the kubelet's resolvConf, and restart it.";
  return { text: `${text} ${then}`.trim() };
}
