import { Absent } from '../../errors.ts';
import { defineRememberedFact } from '../../facts.ts';
import type { ApiNode } from '../../host/api-objects.ts';
import { clock } from '../../node/basics.ts';
import { peers } from '../../node/cluster.ts';

const CONFIRM_EVERY_SECONDS = 600;

export interface PeerProbe {
  name: string;
  address: string;
  port: number;
  /** Why no connection was made. What happens after that is for the peer's own agent to judge. */
  failure: string | undefined;
  onceWorked: boolean;
  /** For a peer that fails: whether the API server still has it Ready at that address, and when it was asked. */
  confirmed?: { current: boolean; at: number };
}

export const peerProbes = defineRememberedFact<PeerProbe[]>(async (host, facts, previous = []) => {
  const { now } = await facts.get(clock);

  async function probe({ name, internalIps: [address = ''], kubeletPort }: ApiNode): Promise<PeerProbe> {
    const port = kubeletPort || 10250;
    const before = previous.find((it) => it.name === name && it.address === address);
    const { connectSeconds, failure } = await host.askKubelet(address, port);
    if (connectSeconds !== undefined) return { name, address, port, failure: undefined, onceWorked: true };

    // Where nodes may not call each other, asking each cycle would multiply the agent's load on the API server.
    let confirmed = before?.confirmed;
    if (!confirmed || Math.abs(now - confirmed.at) > CONFIRM_EVERY_SECONDS * 1000) {
      const node = await host.apiNode(name);
      confirmed = { current: node?.ready === true && node.internalIps[0] === address, at: now };
    }
    return { name, address, port, failure, onceWorked: before?.onceWorked ?? false, confirmed };
  }

  const ready = (await facts.get(peers)).filter((node) => node.ready);
  if (ready.length === 0) throw new Absent('no other node is Ready');
  return Promise.all(ready.map(probe));
});
