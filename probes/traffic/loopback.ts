import { defineCheck, skip } from '../check.ts';
import { defineFact } from '../facts.ts';
import { fromNode } from '../flows/probed/origins.ts';
import { FEW_REPEATS, knocking, probe, type Probe, type Try } from '../flows/probed/probe.ts';
import type { Aim } from '../host/net/probe.ts';
import { listeners } from '../node/basics.ts';
import { kubeletPresence } from '../node/installation.ts';
import { problemOf } from '../path/probed.ts';

/** A firewall that picks ports on loopback must leave this one open. */
const target = { name: "the kubelet's health port", address: '127.0.0.1', port: 10248, protocol: 'tcp' } as const;

const loopbackProbe = defineFact(async (host, facts): Promise<Probe[]> => {
  await facts.get(kubeletPresence);
  const isServed = (await facts.get(listeners)).some(
    ({ protocol, address, port }) => protocol === 'tcp' && address === target.address && port === target.port,
  );
  async function send(aim: Aim): Promise<Try> {
    const sent = await knocking(host)(aim);
    // Where nothing listens, a refusal is the kernel's answer. Otherwise it is a rule's.
    return isServed && sent.outcome === 'refused' ? { ...sent, answered: false } : sent;
  }
  return probe(facts, fromNode, target, { first: 1, repeats: FEW_REPEATS, send });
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
        summary: 'Connections over loopback fail',
        impact: ['kubectl exec and port-forward hang, and health checks on 127.0.0.1 fail'],
        failing: sent,
        probes: [sent],
        advice: 'Look at the link lo, and for rules, tc filters or eBPF programs that it meets.',
        suspects: [],
      }),
    ];
  },
});
