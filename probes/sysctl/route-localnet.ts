import { isLoopback } from '../address.ts';
import { defineCheck } from '../check.ts';
import { describeBlockage, stepEvidence } from '../flows/impact.ts';
import { tracedFlows } from '../flows/traced.ts';
import { podNetwork } from '../node/pods/network.ts';
import { advise } from '../node/sysctl/change.ts';
import { deviceOf, interfacePath } from '../node/sysctl/key.ts';
import { sysctlName } from '../packet/trace/branch.ts';
import { failuresBy } from './failures.ts';

export const routeLocalnet = defineCheck({
  id: 'sysctl.route-localnet',
  title: 'Traffic that a rule redirects to loopback is let in',
  about:
    'Node-local proxies, such as metadata proxies, are often reached by a DNAT to 127.0.0.1. The kernel drops such a ' +
    'packet as a martian unless `route_localnet` is on for `all` or for the interface it arrived on. kube-proxy in ' +
    'iptables mode happens to turn it on, so the fault shows on nodes without it, or after a change of mode.',
  quietOn: [
    '0 with no such rule, which is the safe default',
    'A DNAT to loopback in OUTPUT only',
    '1 on the incoming interface alone',
  ],
  symptoms: [
    'martian destination 127.',
    'martian source 127.',
    'route_localnet',
    '169.254.169.254…timed out',
    '169.254.169.254…timeout',
  ],
  async run(facts) {
    const stopped = failuresBy(await facts.get(tracedFlows), /\/route_localnet$/);
    if (stopped.size === 0) return [];
    const failures = [...stopped.values()].flat();
    const devices = [...stopped.keys()].map((path) => deviceOf(path) ?? 'all');
    // Where each pod has a link of its own, the next pod would have the same fault.
    const { bridgeName, pods = [] } = (await facts.ifKnown(podNetwork)) ?? {};
    const perPod = pods.some(({ device }) => device !== bridgeName && devices.includes(device));
    const paths = (perPod ? ['all'] : devices).map((device) => interfacePath(device, 'route_localnet'));
    const why = `a rule sends packets that arrive on ${devices.join(', ')} to a loopback address`;
    const { evidence, remedy } = await advise(
      facts,
      paths.map((path) => ({ path, live: '0', needed: '1', why })),
    );
    const redirects = failures
      .flatMap(({ request }) => request.steps)
      .filter(({ rule }) => rule?.dnat.some(({ address }) => isLoopback(address)));
    const rules = new Map(redirects.map((step) => [step.source, stepEvidence(step)]));
    const { severity, impact, path } = describeBlockage(failures);
    return [
      {
        subject: paths.map(sysctlName).join(', '),
        severity,
        summary: 'route_localnet is off, so the kernel drops the traffic that a DNAT rule sends to loopback',
        impact,
        evidence: [...rules.values(), ...evidence],
        remedy: {
          ...remedy,
          text:
            'Turn it on. That lets neighbours on those links address 127.0.0.0/8, which only the KUBE-FIREWALL rule ' +
            'then stops, so in the long run have the proxy listen on, and the rule point to, another address.',
        },
        path,
      },
    ];
  },
});
