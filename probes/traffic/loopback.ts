import { defineCheck, skip } from '../check.ts';
import { defineFact } from '../facts.ts';
import { fromNode } from '../flows/probed/origins.ts';
import { FEW_REPEATS, knocking, probe, type Probe } from '../flows/probed/probe.ts';
import { kubeletPresence } from '../node/installation.ts';
import { problemOf } from '../path/probed.ts';

/** A firewall that picks ports on loopback must leave this one open. A refusal is an answer too. */
const target = { name: "the kubelet's health port", address: '127.0.0.1', port: 10248, protocol: 'tcp' } as const;

const loopbackProbe = defineFact(async (host, facts): Promise<Probe[]> => {
  await facts.get(kubeletPresence);
  return probe(facts, fromNode, target, { first: 1, repeats: FEW_REPEATS, send: knocking(host) });
});

export const loopback = defineCheck({
  id: 'traffic.loopback',
  title: 'Programs on the node reach each other over loopback',
  about:
    'The kubelet calls its runtime over loopback for `kubectl exec` and `port-forward`, and many agents are probed ' +
    'there. The agent opens a connection to 127.0.0.1, and follows it through the rules and routes if it gets no answer.',
  quietOn: ['A kubelet whose health port is off or elsewhere'],
  symptoms: ['dial tcp 127.0.0.1:…: i/o timeout'],
  async run(facts) {
    const [sent] = await facts.get(loopbackProbe);
    if (!sent) return skip('no probe was sent');
    if (sent.health !== 'dead') return [];
    return [
      await problemOf(facts, {
        subject: 'loopback',
        summary: 'Connections over loopback get no answer',
        impact: ['kubectl exec and port-forward hang, and health checks on 127.0.0.1 fail'],
        failing: sent,
        probes: [sent],
        advice: 'Look at the link lo, and for rules, tc filters or eBPF programs that it meets.',
        suspects: [],
      }),
    ];
  },
});
