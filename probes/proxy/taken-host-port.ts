import { familyOf, isAddress, isLoopback, isUnspecified, withPort } from '../address.ts';
import { defineCheck, skip } from '../check.ts';
import type { Problem } from '../finding.ts';
import { ruleEvidence } from '../flows/remedy/rule-commands.ts';
import type { Listener } from '../host/net/sockets.ts';
import { listeners } from '../node/basics.ts';
import { runtimeSettings } from '../node/cni/runtime-settings.ts';
import { kubeletPresence } from '../node/installation.ts';
import { observedPods } from '../node/pods/local.ts';
import { sh } from '../shell.ts';
import { clash, hostPortRules, type Mapping } from './facts/host-port-rules.ts';

function isHiddenBy(mapping: Mapping, { address, port, protocol }: Listener): boolean {
  if (!isAddress(address)) return clash(mapping, { port, protocol });
  if (familyOf(address) !== mapping.family || isLoopback(address)) return false;
  return clash(mapping, { port, protocol, address: isUnspecified(address) ? undefined : address });
}

export const takenHostPort = defineCheck({
  id: 'proxy.taken-host-port',
  title: "No pod's hostPort takes the port of a program on the node",
  about:
    'A hostPort is a NAT rule and not a socket, so it can be made while a program on the node listens on that port. ' +
    "Neither gets an error, and the pod gets every connection. k3s's bundled load balancer does this to ports 80 and 443.",
  quietOn: [
    'a program that listens on loopback only, or on another address or protocol',
    'CRI-O and cri-dockerd, which can hold the port themselves to reserve it',
    "podman's own containers",
  ],
  symptoms: ['svclb-… 404 page not found'],
  async run(facts) {
    await facts.get(kubeletPresence);
    const mappings = await facts.get(hostPortRules);
    if (mappings.length === 0) return skip('there is no hostPort rule');
    const { runtime } = await facts.get(runtimeSettings);
    if (runtime !== 'containerd') return skip(`a socket of ${runtime} cannot be told from that of another program`);
    const [open, pods] = await Promise.all([facts.get(listeners), facts.get(observedPods)]);
    const problems = new Map<string, Problem>();
    for (const mapping of mappings) {
      const pod = pods.find(({ address }) => address === mapping.target.address)?.name;
      const listener = open.find((it) => isHiddenBy(mapping, it));
      const { port, protocol } = mapping;
      const subject = `hostPort ${port}/${protocol}`;
      if (pod === undefined || !listener || problems.has(subject)) continue;
      problems.set(subject, {
        subject,
        severity: 'warning',
        summary: `The hostPort ${port}/${protocol} of the pod ${pod} takes the port of a program on the node`,
        impact: [`connections to port ${port} reach that pod, and never the program that listens on the node`],
        evidence: [
          mapping.element ?? ruleEvidence(mapping.rule),
          { source: 'sockets', text: `a program listens on ${withPort(listener.address, port)}/${protocol}` },
        ],
        remedy: {
          text:
            `Give one of the two another port. '${sh`ss -lnp --${protocol} sport = ${port}`}' names the program. ` +
            "If the pod is k3s's svclb, change the port of its Service, or start k3s with --disable=traefik.",
        },
        // A client's UDP socket looks like a server's, and is soon gone.
        probed: true,
      });
    }
    return [...problems.values()];
  },
});
