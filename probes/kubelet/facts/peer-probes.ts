import { Absent } from '../../errors.ts';
import { defineRememberedFact } from '../../facts.ts';
import type { ApiNode } from '../../host/api/objects.ts';
import { clock } from '../../node/basics.ts';
import { peers } from '../../node/cluster.ts';

// Where nodes may not call each other, asking each cycle would multiply the agent's load on the API server.
const CONFIRM_EVERY_MS = 600_000;
// A node that has died stays Ready for up to 50 seconds.
const NOTICED_AFTER_MS = 60_000;

export interface PeerProbe {
  name: string;
  address: string;
  port: number;
  /** Why no connection was made. What happens after that is for the peer's own agent to judge. */
  failure: string | undefined;
  onceWorked: boolean;
  /** For a peer that fails. */
  confirmed?: Confirmation;
}

interface Confirmation {
  /** The API server still has it Ready at that address. */
  current: boolean;
  at: number;
  failingSince: number;
}

/** The API server was asked late enough to have noticed a peer that died. */
export const isConclusive = ({ at, failingSince }: Confirmation): boolean => at - failingSince >= NOTICED_AFTER_MS;

function isDue(last: Confirmation, now: number): boolean {
  return Math.abs(now - last.at) > CONFIRM_EVERY_MS || (!isConclusive(last) && isConclusive({ ...last, at: now }));
}

export const peerProbes = defineRememberedFact<PeerProbe[]>(async (host, facts, previous = []) => {
  const { now } = await facts.get(clock);

  async function probe({ name, internalIps: [address = ''], kubeletPort }: ApiNode): Promise<PeerProbe> {
    const port = kubeletPort || 10250;
    const before = previous.find((it) => it.name === name && it.address === address);
    async function confirm(failingSince: number): Promise<Confirmation> {
      const node = await host.apiNode(name);
      return { current: node?.ready === true && node.internalIps[0] === address, at: now, failingSince };
    }
    let confirmed = before?.confirmed;
    if (confirmed && isDue(confirmed, now)) confirmed = await confirm(confirmed.failingSince);
    // The address of a node that has left may be another machine's by now.
    if (before && confirmed?.current === false) return { ...before, confirmed };

    const { connectSeconds, failure } = await host.askKubelet(address, port);
    if (connectSeconds !== undefined) return { name, address, port, failure: undefined, onceWorked: true };
    confirmed ??= await confirm(now);
    return { name, address, port, failure, onceWorked: before?.onceWorked ?? false, confirmed };
  }

  const ready = (await facts.get(peers)).filter((node) => node.ready);
  if (ready.length === 0) throw new Absent('no other node is Ready');
  return Promise.all(ready.map(probe));
});
