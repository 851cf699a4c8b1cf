import { defineFact } from '../../facts.ts';
import type { ApiNode } from '../../host/api/objects.ts';
import { advertisedAddress } from '../../node/addresses.ts';
import { nodeName, nodePage } from '../../node/cluster.ts';

const MOST_CONFIRMED = 3;

/** Some of the other nodes that advertise this node's address. One that is not Ready is most often its predecessor. */
export const namesakes = defineFact(async (host, facts): Promise<string[]> => {
  const [name, own, { nodes }] = await Promise.all([
    facts.get(nodeName),
    facts.get(advertisedAddress),
    facts.get(nodePage),
  ]);
  const shares = (node: ApiNode | undefined): node is ApiNode =>
    node !== undefined && node.name !== name && node.ready && node.internalIps[0] === own?.address;
  const suspects = nodes.filter(shares).slice(0, MOST_CONFIRMED);
  return (await Promise.all(suspects.map((node) => host.apiNode(node.name)))).filter(shares).map((node) => node.name);
});
