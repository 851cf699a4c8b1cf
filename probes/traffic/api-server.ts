import { defineCheck, partly } from '../check.ts';
import { apiProbes } from '../flows/probed/api.ts';
import { podProbeLimit } from '../flows/probed/origins.ts';
import { arrives, originName, probeEvidence } from '../flows/probed/probe.ts';
import { problemOf } from '../path/probed.ts';

const suspects = [
  'proxy.untranslated',
  'proxy.damaged-rules',
  'proxy.no-endpoints',
  'proxy.stale-endpoints',
  'proxy.split-backends',
  'proxy.sync',
];

export const apiServer = defineCheck({
  id: 'traffic.api-server',
  title: 'A new connection reaches the API server through its Service',
  about:
    'The agent opens a TLS connection to the `kubernetes` Service from the probe pod and from the node, and one to the ' +
    "API server's own address. Which of them fail tells whether the Service's translation or the pods' way is broken. " +
    'When all fail, the API server itself may be down, so the check is an error and raises no finding.',
  quietOn: [
    'NetworkPolicy that stops the probe pod',
    'One API server of several that is down',
    'A node with no probe pod, from which only the node is probed',
  ],
  symptoms: ['dial tcp 10.96.0.1:443: i/o timeout', 'net/http: TLS handshake timeout'],
  async run(facts) {
    const { service, direct } = await facts.get(apiProbes);
    const probes = [...service, ...direct];
    const failed = service.filter((it) => !arrives(it));
    const byNode = failed.find(({ from, excuse }) => from.kind === 'node' && !excuse);
    // Where eBPF or Open vSwitch carries a pod's packets, the policy that it applies cannot be read.
    const byPod = failed.find(({ from, excuse, traced }) => from.kind === 'pod' && !excuse && (traced ?? byNode));
    const failing = byPod ?? byNode;
    if (!failing) {
      const passed = service.filter(arrives).map(({ from }) => originName(from));
      const notes = [
        ...(passed.length > 0 ? [`the Service answers ${passed.join(' and ')}`] : []),
        ...failed.map(
          ({ from, excuse = 'NetworkPolicy may stop it, and cannot be read here' }) =>
            `the probe from ${originName(from)} proves nothing, because ${excuse}`,
        ),
        ...(await podProbeLimit(facts)),
      ];
      return { passed: notes.join('; ') };
    }
    if (!probes.some(arrives)) {
      const seen = probes.map(probeEvidence).map(({ source, text }) => `${source}: ${text}`);
      return partly([], [`the API server answers at none of its addresses (${seen.join('; ')})`]);
    }

    const translation = byNode !== undefined || direct.some((it) => it.from.kind === 'pod' && arrives(it));
    const who = [byPod && "this node's pods", byNode && 'the node'].filter(Boolean).join(' or ');
    const stalls = failing.tries.some(({ outcome }) => outcome === 'stalled');
    let advice = translation
      ? "Read the log of this node's kube-proxy, or of what replaces it. See also that the answer comes back through this node, for which the API server needs a route to the pods or their address must be masqueraded."
      : "Look at the pods' links and at masquerading: without it the API server needs a route back to the pods. If other pods work, delete this node's probe pod, which may be left from an earlier pod network.";
    if (stalls)
      advice =
        'The connection opens and then stalls, which is how lost large packets look. Compare the MTUs on the way.';
    return [
      await problemOf(facts, {
        subject: 'kubernetes Service',
        summary: translation
          ? `The kubernetes Service does not answer ${who}, though the API server is up`
          : "This node's pods cannot reach the API server, though the node itself can",
        impact: [
          byNode && !byPod && service.some(arrives)
            ? "pods in the host's network, such as the CNI's agent, cannot call the API server"
            : "this node's pods cannot call the API server",
        ],
        failing,
        probes,
        advice,
        suspects: [...suspects, 'pod.masquerade', 'traffic.packet-size'],
      }),
    ];
  },
});
