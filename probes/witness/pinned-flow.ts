import { familyOf, withPort } from '../address.ts';
import { defineCheck } from '../check.ts';
import type { Problem } from '../finding.ts';
import { sh } from '../shell.ts';
import { attemptKey } from './facts/attempts.ts';
import { type PinnedFlow, pinnedFlows } from './facts/pinned.ts';
import { grouped, someOf } from './wording.ts';

const SHOWN = 4;

function problemOf(subject: string, flows: [PinnedFlow, ...PinnedFlow[]]): Problem {
  const [{ service, entry, endpoints }] = flows;
  const { address, port, server } = entry;
  const name = service.name ?? withPort(address, port);
  return {
    subject,
    severity: 'warning',
    summary: `Stale conntrack entries keep sending UDP for the Service ${name} to ${server}, which is no longer one of its endpoints`,
    impact: [
      `${someOf(flows.map((it) => it.entry.source))} cannot reach ${withPort(address, port)}/udp for as long as the same socket is used`,
    ],
    evidence: [
      ...flows.slice(0, SHOWN).map((it) => ({
        source: 'conntrack',
        text: `${attemptKey(it.entry)} from port ${it.entry.sport} is sent on to ${server}, and each packet renews the entry`,
      })),
      { source: 'Service rules', text: `its endpoints are ${someOf(endpoints)}` },
    ],
    remedy: {
      text: 'Delete just those entries; the next packet then picks a live endpoint. kube-proxy should have done this, so upgrade it if this comes back.',
      commands: [
        sh`conntrack -D -f ${familyOf(address)} -p udp --orig-dst ${address} --dport ${port} --reply-src ${server}`,
      ],
    },
    probed: true,
  };
}

export const pinnedFlow = defineCheck({
  id: 'witness.pinned-flow',
  title: 'No UDP client is pinned to a pod that has left its Service',
  about:
    'A conntrack entry keeps the endpoint that its first packet was given, and a client that reuses its socket renews ' +
    'the entry for ever. The check finds UDP entries that lead to no present endpoint of their Service, and watches ' +
    'them for up to six seconds to see that they are still in use.',
  quietOn: [
    'entries that are only ageing out',
    'an endpoint that is ending and still answers',
    'one-way UDP to a present endpoint',
  ],
  symptoms: ['DNS resolution for … timed out'],
  async run(facts) {
    const flows = await facts.get(pinnedFlows);
    const subjectOf = ({ entry }: PinnedFlow): string => `${withPort(entry.address, entry.port)} → ${entry.server}`;
    return grouped(flows, subjectOf).map(([subject, alike]) => problemOf(subject, alike));
  },
});
