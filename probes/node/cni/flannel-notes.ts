import { canonical, type Family, isAddress } from '../../address.ts';
import type { ApiNode } from '../../host/api/objects.ts';

/** What flanneld has written into its Node, for the other nodes to read. */
export function flannelNote(node: ApiNode | undefined, name: string): string | undefined {
  return node?.annotations[`flannel.alpha.coreos.com/${name}`];
}

/** The address to which other nodes send the packets for that node's pods. */
export function flannelAddress(node: ApiNode | undefined, family: Family): string | undefined {
  const address = flannelNote(node, family === 'ipv4' ? 'public-ip' : 'public-ipv6') ?? '';
  return isAddress(address) ? canonical(address) : undefined;
}
