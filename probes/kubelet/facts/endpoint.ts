import { defineFact } from '../../facts.ts';
import type { KubeletAnswer } from '../../host/net/dial.ts';
import { listeners } from '../../node/basics.ts';
import { ownNode } from '../../node/cluster.ts';
import { kubeletSettings } from '../../node/kubelet/settings.ts';

/** The kubelet's port, and the addresses at which something listens on it. */
export const kubeletListener = defineFact(async (host, facts) => {
  const kubelet = await facts.get(kubeletSettings);
  const registered = kubelet.settingsKnown ? undefined : (await facts.ifKnown(ownNode))?.kubeletPort;
  const port = registered || kubelet.port.value;
  const found = (await facts.get(listeners)).filter((it) => it.protocol === 'tcp' && it.port === port);
  // The kubelet may have opened it a moment ago, or a rule may redirect it.
  const answer = found.length > 0 ? undefined : await host.askKubelet('127.0.0.1', port).catch(() => undefined);
  if (answer?.connectSeconds !== undefined) throw new Error(`port ${port} takes connections, but no listener was seen`);
  return { port, addresses: found.map(({ address }) => address) };
});

const loopbackOf: Record<string, string> = { '*': '127.0.0.1', '0.0.0.0': '127.0.0.1', '::': '::1' };

/** A request to this node's own kubelet, if it listens. It goes over loopback, so it proves nothing of other callers. */
export const selfProbe = defineFact(async (host, facts): Promise<(KubeletAnswer & { address: string }) | undefined> => {
  const { port, addresses } = await facts.get(kubeletListener);
  const [bound] = addresses;
  if (bound === undefined) return undefined;
  const address = loopbackOf[bound] ?? bound;
  return { address, ...(await host.askKubelet(address, port)) };
});
