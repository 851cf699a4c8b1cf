import { familyOf } from '../../address.ts';
import { defineFact, type Facts } from '../../facts.ts';
import { packetModel } from '../../node/packet-model.ts';
import { podNetwork } from '../../node/pods/network.ts';
import { type End, type Flow, type Judgement, topologyOf } from '../flow.ts';
import { judge } from '../judge.ts';
import { surroundings } from '../surroundings.ts';

const topology = defineFact(async (_, facts) => topologyOf(await facts.get(podNetwork)));

/**
 * What this node's model says of a connection between two addresses. Without `from`, the node itself calls.
 * It is `undefined` where the model cannot tell, as for a pod whose packets eBPF carries.
 */
export async function traceBetween(
  facts: Facts,
  from: string | undefined,
  to: Pick<End, 'address' | 'service'> & Pick<Flow, 'protocol' | 'port'>,
): Promise<Judgement | undefined> {
  try {
    const [model, places, all] = await Promise.all([
      facts.get(packetModel),
      facts.get(topology),
      facts.get(surroundings),
    ]);
    const around = all.find(({ family }) => family === familyOf(to.address));
    const podAt = (address?: string): End | undefined => around?.pods.find((pod) => pod.address === address);
    const ofPod = places.network.pods.some(({ address }) => address === from || address === to.address);
    if (!around || (ofPod && places.network.dataplane !== 'netfilter')) return undefined;
    const endAt = async (address: string): Promise<End> => podAt(address) ?? around.locate(address, address, true);
    const { address, service, protocol, port } = to;
    const flow: Flow = {
      kind: 'own',
      from: from === undefined ? around.node : await endAt(from),
      to: service ? { name: address, address, observed: true, service } : await endAt(address),
      protocol,
      port,
    };
    return await judge(model, places, [flow]);
  } catch {
    // A probe's result stands without the trace, and the firewall checks say why that failed.
    return undefined;
  }
}
