import { defineCheck, skip } from '../check.ts';
import { graces, isWithin } from '../node/age.ts';
import { clock } from '../node/basics.ts';
import { kubeletPresence } from '../node/installation.ts';
import { kubeProxyRestart } from '../node/services/kube-proxy.ts';
import { serviceProxy } from '../node/services/proxy.ts';
import { shortList } from '../text.ts';
import { endpointDrift, type PortDrift } from './facts/endpoint-drift.ts';

const listed = (endpoints: string[]): string => shortList(endpoints) || 'none';

/** Pods ask the DNS over TCP only for large answers. */
const stopsMuch = ({ target, gone, inRules }: PortDrift): boolean =>
  gone.length === inRules.length && !target.endsWith(':53/tcp');

function impactOf({ target, inRules, gone, lacking }: PortDrift): string {
  if (inRules.length === 0) return `${target} is refused, though it has ready endpoints`;
  if (gone.length === 0) return `${target} never goes to ${listed(lacking)}`;
  const share = gone.length === inRules.length ? 'every connection' : `${gone.length} in ${inRules.length} connections`;
  return `${share} to ${target} goes to an endpoint that is gone: ${listed(gone)}`;
}

export const staleEndpoints = defineCheck({
  id: 'proxy.stale-endpoints',
  title: "Service rules match the API server's endpoints",
  about:
    'A kube-proxy that has stopped, or has lost its watch, leaves rules that send traffic to pods long gone. The ' +
    'targets of the `kubernetes` and DNS Services, in iptables, nftables or IPVS, are compared with a fresh read of ' +
    'their EndpointSlices. It is critical when no target of a port is a current endpoint, but for DNS over TCP.',
  quietOn: [
    'a change that is less than 30 seconds old',
    'a Local traffic policy, or topology hints',
    'endpoints that are shutting down, while none is ready',
    'a Service that has no endpoints in the API either',
  ],
  symptoms: ['read udp …:53: i/o timeout', 'connection timed out; no servers could be reached'],
  async run(facts) {
    await facts.get(kubeletPresence);
    const proxy = await facts.get(serviceProxy);
    if (proxy.kind !== 'kube-proxy') return skip('kube-proxy is not in use');
    const { now } = await facts.get(clock);
    const drifts = (await facts.get(endpointDrift)).filter(
      ({ changedAt }) => !isWithin(graces.endpointChange, now, changedAt),
    );
    if (drifts.length === 0) return [];
    const ports = drifts.flatMap((drift) => drift.ports);
    return [
      {
        subject: 'kube-proxy',
        severity: ports.some(stopsMuch) ? 'critical' : 'warning',
        summary: `kube-proxy's rules for ${drifts.map(({ service }) => service).join(' and ')} are out of date`,
        impact: [...ports.map(impactOf), 'other Services are likely to be as stale'],
        evidence: ports.flatMap(({ target, rule, inRules, ready }) => [
          { source: rule.source, text: `${target} goes to: ${listed(inRules)}` },
          { source: 'EndpointSlices', text: `${target} is ready at: ${listed(ready)}` },
        ]),
        remedy: {
          text: proxy.running
            ? 'Restart kube-proxy on this node.'
            : 'kube-proxy is not running on this node: start it.',
          commands: await facts.get(kubeProxyRestart),
        },
        explainedBy: [{ check: 'proxy.damaged-rules' }, { check: 'proxy.sync' }],
        probed: true,
      },
    ];
  },
});
