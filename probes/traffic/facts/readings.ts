import { defineFact } from '../../facts.ts';
import { apiProbes } from '../../flows/probed/api.ts';
import { dnsProbes } from '../../flows/probed/dns.ts';
import { peerVerdicts } from '../../flows/probed/peer-state.ts';
import { arrives, type Probe, type Try } from '../../flows/probed/probe.ts';
import { obtain } from '../../memoized.ts';
import { packetSizes } from './sizes.ts';

export interface Series {
  labels: { from: string; to: string };
  tries: Try[];
}

/** This cycle's probes by kind. One whose failure proves nothing is left out. */
export const probeSeries = defineFact(async (_, facts): Promise<Series[]> => {
  const [api, dns = [], verdicts = [], sizes = []] = await Promise.all([
    facts.ifKnown(apiProbes),
    facts.ifKnown(dnsProbes),
    facts.ifKnown(peerVerdicts),
    facts.ifKnown(packetSizes),
  ]);
  const lookups = dns.filter(({ outside }) => !outside);
  const peers = verdicts.filter(({ state }) => state !== 'away' && state !== 'unsure');
  const kinds: Record<string, Probe[]> = {
    'api-service': api?.service ?? [],
    'api-server': api?.direct ?? [],
    'dns-service': lookups.flatMap(({ main, others }) => [main, ...others]),
    'dns-endpoint': lookups.flatMap(({ endpoints }) => endpoints),
    'peer-node': peers.filter(({ host, answers }) => arrives(host) || !answers).map(({ host }) => host),
    'peer-pods': peers.flatMap(({ pods }) => pods.filter(({ address }) => address === pods[0]?.address)),
    'full-size': sizes
      .filter(({ largest }) => largest !== undefined)
      .map(({ along, full, largest }) => ({
        ...along,
        tries: [{ outcome: '', answered: largest === full, seconds: 0 }],
      })),
  };
  const series = new Map<string, Series>();
  for (const [to, probes] of Object.entries(kinds)) {
    for (const { from, tries } of probes.filter(({ excuse }) => !excuse))
      obtain(series, `${from.kind} ${to}`, (): Series => ({ labels: { from: from.kind, to }, tries: [] })).tries.push(
        ...tries,
      );
  }
  return [...series.values()];
});
