import { addressOf, isLoopback, withPort } from '../address.ts';
import { defineCheck, partly } from '../check.ts';
import { Absent, messageOf } from '../errors.ts';
import type { Facts } from '../facts.ts';
import type { Evidence } from '../finding.ts';
import { wayOut } from '../flows/way-out.ts';
import { apiServerEndpoint } from '../node/addresses.ts';
import { links, listeners } from '../node/basics.ts';
import { ownNode } from '../node/cluster.ts';

/** What on this node keeps it from that address, if anything can be seen to. */
async function localCause(
  facts: Facts,
  address: string,
  port: number,
): Promise<(Evidence & { fix: string }) | undefined> {
  const own = (await facts.get(links)).some((link) => link.addresses.some(({ cidr }) => addressOf(cidr) === address));
  const listens = (await facts.get(listeners)).some((it) => it.protocol === 'tcp' && it.port === port);
  if ((own || isLoopback(address)) && !listens) {
    const fix =
      'Start the API server, or the load balancer for it, that should listen there. Its log says why it stopped.';
    return { source: 'listening sockets', text: `none on ${port}/tcp`, fix };
  }
  const way = await wayOut(facts, { dst: address, protocol: 'tcp', dport: port });
  if (typeof way === 'string') return undefined;
  return {
    ...way,
    fix: 'Change the rule, route or sysctl in the evidence, so that the connection and its replies pass.',
  };
}

export const apiServer = defineCheck({
  id: 'kubelet.api-server',
  title: 'This node can reach the API server',
  about:
    "The agent tries the `kubernetes` Service, the kubelet's own address for the API server, and the last known " +
    'endpoints. When none answers, the fault is most often elsewhere, so the check is an error with the reasons and ' +
    "raises no finding. It raises one when this node shows why: a rule or route that stops the kubelet's way there, " +
    'or a local API server or load balancer that is not listening.',
  quietOn: ['A broken ClusterIP while another address works', 'An agent with no credentials'],
  symptoms: [
    'Unable to register node with API server',
    'Error updating node status',
    'Failed to ensure lease exists',
    'Kubelet stopped posting node status',
    'dial tcp …:6443',
    'The connection to the server … was refused',
  ],
  async run(facts) {
    const failure = await facts.get(ownNode).then(
      () => undefined,
      (error: unknown) => {
        if (error instanceof Absent) throw error;
        return messageOf(error);
      },
    );
    if (failure === undefined) return [];
    const server = await facts.ifKnown(apiServerEndpoint);
    const cause = server && (await localCause(facts, server.address, server.port).catch(() => undefined));
    if (!cause) return partly([], [failure]);
    const { fix, ...evidence } = cause;
    return [
      {
        subject: 'API server',
        severity: 'critical',
        summary: `The kubelet cannot reach the API server at ${withPort(server.address, server.port)}, for a reason on this node`,
        impact: ['the node becomes NotReady, and its pods and Service rules are no longer updated'],
        evidence: [evidence, { source: "the agent's own request", text: failure }],
        remedy: { text: fix },
        explainedBy: [{ check: 'firewall.blocked-flow' }, { check: 'route.blocked-flow' }, { check: 'kubelet.port' }],
        probed: true,
      },
    ];
  },
});
