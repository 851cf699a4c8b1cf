import { withPort } from '../address.ts';
import { defineCheck, skip } from '../check.ts';
import type { Problem } from '../finding.ts';
import { describeBlockage } from '../flows/impact.ts';
import { blockagesOf, flowsOf, tracedFlows } from '../flows/traced.ts';
import { isRecent } from '../node/age.ts';
import { kubeletPresence } from '../node/installation.ts';
import { apiServerAddresses, dnsServicesInUse, samePort } from '../node/services/core.ts';
import { serviceProxy } from '../node/services/proxy.ts';
import { isNoEndpointsRule } from '../node/services/refusals.ts';
import { serviceRules } from '../node/services/rules.ts';
import { API_SERVICE, type ServicePort } from '../node/services/set.ts';

const proxyCauses = ['proxy.stale-endpoints', 'proxy.sync'];
// The Service's pods may be unready because they run on this node, and it is broken.
const podCauses = ['firewall.blocked-flow', 'cni.calico-pods', 'dns.loopback-resolver'];

function adviceFor(name: string, onlyElsewhere: boolean): string {
  if (onlyElsewhere) return 'Its internalTrafficPolicy is Local: get one of its pods ready on this node.';
  if (name === API_SERVICE) return 'Each API server lists itself there while it is ready: check the control plane.';
  const namespace = name.includes('/') ? `-n ${name.replace(/\/.*/, '')}` : '-A';
  return `Find why none of its pods is ready: kubectl get pods ${namespace} -o wide.`;
}

export const noEndpoints = defineCheck({
  id: 'proxy.no-endpoints',
  title: 'The API and DNS Services have endpoints',
  about:
    'kube-proxy refuses connections to a Service with no ready endpoint. Its REJECT rule looks like a firewall fault, ' +
    "but only tells the truth: the Service's pods need fixing, and the rule goes when one is ready. This check " +
    "covers the `kubernetes` and DNS Services, and those in the configuration's own flows.",
  quietOn: [
    'any other Service that has no endpoints',
    'a DNS Service that NodeLocal DNS answers for',
    "a DNS Service that the kubelet does not give to pods, as with GKE's Cloud DNS",
    'the first two minutes after a boot, or after the pod network is installed',
  ],
  symptoms: ['has no endpoints', 'has no local endpoints', 'read udp …:53: read: connection refused'],
  async run(facts) {
    await facts.get(kubeletPresence);
    if ((await facts.get(serviceProxy)).kind !== 'kube-proxy') return skip('kube-proxy is not in use');
    const [{ live }, traced] = await Promise.all([facts.get(serviceRules), facts.get(tracedFlows)]);
    const failures = blockagesOf(traced, 'proxy')
      .filter(({ cause }) => !cause.rule || isNoEndpointsRule(cause.rule))
      .flatMap((blockage) => blockage.failures);
    const answered = flowsOf(traced, 'dns').some(
      ({ status, flow }) => status === 'passes' && flow.to.service !== 'opaque',
    );
    const needed = [
      ...(await facts.get(apiServerAddresses)),
      ...(answered ? [] : await facts.get(dnsServicesInUse)),
      ...failures.map(({ flow }) => ({
        name: '',
        address: flow.to.address,
        port: flow.port ?? 0,
        protocol: flow.protocol,
      })),
    ];
    const byService = new Map<string, ServicePort[]>();
    for (const port of live?.ports.filter(({ hasEndpoints }) => !hasEndpoints) ?? []) {
      const wanted = needed.find((it) => samePort(it, port));
      const name = wanted && (port.name ?? (wanted.name || port.address));
      if (name !== undefined) byService.set(name, [...(byService.get(name) ?? []), port]);
    }
    if (byService.size > 0 && (await isRecent(facts))) return skip('the node has only just started');
    return [...byService].map(([name, ports]): Problem => {
      const own = failures.filter(({ flow }) => ports.some(({ address }) => address === flow.to.address));
      const { impact, path } = describeBlockage(own);
      const onlyElsewhere = ports.every((port) => port.onlyElsewhere);
      return {
        subject: name,
        severity: 'critical',
        summary: `The Service ${name} has no endpoints${onlyElsewhere ? ' on this node' : ''}, so kube-proxy refuses connections to it`,
        impact: own.length > 0 ? impact : ports.map((it) => `${withPort(it.address, it.port)}/${it.protocol} fails`),
        evidence: ports.map(({ evidence }) => evidence),
        path,
        remedy: {
          text: `Leave the rule: it is no firewall fault, and goes by itself. ${adviceFor(name, onlyElsewhere)}`,
        },
        explainedBy: [...proxyCauses, ...(name === API_SERVICE ? [] : podCauses)].map((check) => ({ check })),
      };
    });
  },
});
