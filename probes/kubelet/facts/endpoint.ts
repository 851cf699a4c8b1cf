import { defineFact } from '../../facts.ts';
import { isFirstPass } from '../../flows/probed/origins.ts';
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

/** Two show a kubelet that hangs every other time. A first pass, which must tell by itself, sends more. */
const REQUESTS = { usual: 2, first: 4, repeats: 6 };

/** That handshake is kubelet.pending-certificate's to report. */
export const hasFailed = ({ failure }: KubeletAnswer): boolean =>
  failure !== undefined && failure !== 'tls: internal error';

/** Requests to this node's own kubelet, if it listens: the second round, if one of the first failed. They go over loopback. */
export const selfProbes = defineFact(async (host, facts): Promise<(KubeletAnswer & { address: string })[]> => {
  const { port, addresses } = await facts.get(kubeletListener);
  const [bound] = addresses;
  if (bound === undefined) return [];
  const address = loopbackOf[bound] ?? bound;
  const ask = async (attempt: number): Promise<KubeletAnswer & { address: string }> => ({
    address,
    ...(await host.askKubelet(address, port, attempt || undefined)),
  });
  const round = (count: number, start: number): Promise<(KubeletAnswer & { address: string })[]> =>
    Promise.all(Array.from({ length: count }, (_, n) => ask(start + n)));
  const first = await round((await facts.get(isFirstPass)) ? REQUESTS.first : REQUESTS.usual, 0);
  return first.some(hasFailed) ? round(REQUESTS.repeats, first.length) : first;
});

/** The one of them that got furthest. It proves nothing of other callers. */
export const selfProbe = defineFact(async (_, facts) => {
  const answers = await facts.get(selfProbes);
  return answers.find((answer) => !hasFailed(answer)) ?? answers[0];
});
