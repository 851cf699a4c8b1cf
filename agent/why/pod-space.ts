import type { PathNode } from '../../probes/path/connection.ts';
import { type Pod, site } from '../../probes/path/space.ts';

/** The network namespace of the pod that has this address, as the trace has read it. */
export async function podOn({ facts }: PathNode, address: string): Promise<Pod | undefined> {
  const node = await facts.get(site);
  const pod = node.podAt(address);
  return pod && node.open(pod);
}
