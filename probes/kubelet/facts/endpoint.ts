import { canonical, isAddress } from '../../address.ts';
import { defineFact } from '../../facts.ts';
import type { KubeletAnswer } from '../../host/net/dial.ts';
import { listeners } from '../../node/basics.ts';
import { ownNode } from '../../node/cluster.ts';
import { kubeletSettings } from '../../node/kubelet/settings.ts';

/** The address at which the control plane calls this node, and how that is known. */
export const advertisedAddress = defineFact(async (_, facts) => {
  const [flag] = (await facts.get(kubeletSettings)).nodeIps;
  const known = [
    { address: (await facts.ifKnown(ownNode))?.internalIps[0], source: "the Node's InternalIP" },
    { address: flag, source: "the kubelet's --node-ip" },
    { address: facts.settings.nodeIp, source: "nodenet's --node-ip" },
  ];
  return known.flatMap(({ address, source }) => (address ? [{ address: canonical(address), source }] : [])).at(0);
});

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

/** Where the kubelet calls the API server, unless that is a name. */
export const apiServerEndpoint = defineFact(async (_, facts) => {
  const { server = '' } = await facts.get(kubeletSettings);
  if (!URL.canParse(server)) return undefined;
  const { hostname, port } = new URL(server);
  const address = hostname === 'localhost' ? '127.0.0.1' : hostname.replace(/[[\]]/g, '');
  return isAddress(address) ? { address: canonical(address), port: Number(port || 443) } : undefined;
});
