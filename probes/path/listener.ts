import { familyOf, isLoopback, isUnspecified, withPort } from '../address.ts';
import type { Listener } from '../host/net/sockets.ts';
import type { Branch } from '../packet/trace/branch.ts';
import { shortList } from '../text.ts';
import { type Fault, placeName, type Stop } from './way.ts';

/** Where the proxies of Istio and Linkerd take a pod's connections. */
export const SIDECAR_PORTS = [15001, 15006, 4140, 4143];

const takes = ({ address }: Listener, dst: string): boolean =>
  address === '*' || address === dst || (isUnspecified(address) && familyOf(address) === familyOf(dst));

const listenerText = ({ address, port, protocol }: Listener): string => `${withPort(address, port)}/${protocol}`;

/** Returns a fault if no socket takes a packet that is delivered. */
export async function listenerFault(
  stop: Stop,
  { sent, packet, steps }: Pick<Branch, 'sent' | 'packet' | 'steps'>,
): Promise<Fault | undefined> {
  const { dst, dport = 0, protocol } = packet;
  const all = await stop.space.listeners();
  const onPort = all.filter((it) => it.protocol === protocol && it.port === dport);
  if (onPort.some((it) => takes(it, dst))) return undefined;

  const [place, port] = [placeName(stop), `${dport}/${protocol}`];
  const open = [...new Set((onPort.length > 0 ? onPort : all).map(listenerText))];
  const found = {
    kind: 'listener',
    check: 'path.listener',
    subject: `${place} ${port}`,
    evidence: [{ source: 'listening sockets', text: shortList(open, 8) || 'none' }],
  } satisfies Partial<Fault>;
  const redirect =
    sent.dport === dport
      ? undefined
      : steps.findLast(({ rule }) => rule?.target === 'REDIRECT' || rule?.target === 'DNAT');
  if (onPort.length > 0) {
    const only = onPort.every(({ address }) => isLoopback(address)) ? 'loopback' : shortList(open);
    const text = `Have the program listen on ${familyOf(dst) === 'ipv4' ? '0.0.0.0' : '::'}.`;
    return {
      ...found,
      summary: `Port ${port} of ${place} listens on ${only} only, and not on ${dst}`,
      remedy: { text },
    };
  }
  if (!redirect) {
    const text = 'Start the program that should listen there, or use a port on which one does.';
    return {
      ...found,
      summary: `Nothing listens on port ${port} ${stop.pod ? 'in' : 'on'} ${place}`,
      remedy: { text },
    };
  }
  return {
    ...found,
    summary: `A rule of ${place} redirects the connection to port ${port}, where ${stop.pod ? 'no sidecar' : 'nothing'} is listening`,
    evidence: [{ source: redirect.source, text: redirect.text }, ...found.evidence],
    remedy: {
      text: 'Find out why the proxy that the rule is for does not run. If it was removed, remove its rules too.',
    },
  };
}
