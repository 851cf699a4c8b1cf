import { defineCheck, partly } from '../check.ts';
import type { Problem } from '../finding.ts';
import { isOptional } from '../flows/flow.ts';
import { addressEvidence, describeBlockage, flowLabel } from '../flows/impact.ts';
import type { RemediedBlockage } from '../flows/remedy/unblock.ts';
import { tracedFlows } from '../flows/traced.ts';

const ON_PURPOSE = 'If this is closed on purpose, nothing needs to be done.';

function problemOf({ cause: { subject, source, text }, failures, fix }: RemediedBlockage): Problem[] {
  if (!fix) return [];
  const { title, owner, evidence, remedy } = fix;
  const { harm, ...described } = describeBlockage(failures);
  const verb = described.waiting ? 'waits behind another fault, and also stops' : 'stops';
  return [
    {
      ...described,
      subject,
      summary: `${title}${owner === undefined ? '' : `, from ${owner},`} ${verb} ${harm}`,
      evidence: [{ source, text }, evidence, addressEvidence(failures)],
      remedy: described.severity === 'info' ? { ...remedy, text: `${ON_PURPOSE} ${remedy.text}` } : remedy,
    },
  ];
}

export const blockedFlow = defineCheck({
  id: 'firewall.blocked-flow',
  title: 'The firewall lets through every flow that a node must carry',
  about:
    'Walks each flow that a node must carry through iptables-legacy, iptables-nft and nftables, there and back, ' +
    'without sending a packet. A rule or chain policy that stops one is reported once, with every flow that it stops ' +
    'and with whoever owns it. The remedy is first laid over the rules and traced again, which also brings out any ' +
    "rule that waits behind the first. A rule that stops only pods' egress, NodePorts, hostPorts or the agent's own " +
    'port is info, because many clusters close those on purpose.',
  quietOn: [
    "a catch-all REJECT below the pod network's ACCEPT rules",
    'a DROP policy with rules that accept all that is needed',
    'firewalld or ufw with the pod range and the ports allowed, and the empty chains that `ufw disable` leaves',
    'a kubelet port that is open to the control plane only, or that is reached through konnectivity or a k3s tunnel',
    "NetworkPolicy's drops in the chains of Calico, kube-router, Weave and Azure",
    'pod traffic that eBPF or Open vSwitch carries',
    'a closed VXLAN or BGP port on a node that has no peer or uses neither, and BGP sessions that this node opened',
    'a node with no pod network yet',
    "pods' flows in the first two minutes after boot, until there is a pod",
  ],
  symptoms: [
    'no route to host',
    'dial tcp …:443: getsockopt: no route to host',
    'dial tcp …:443: connect: no route to host',
    'dial tcp …:443: i/o timeout',
    'dial tcp …:443: connect: connection refused',
    'read udp …:53: read: no route to host',
    'read udp …:53: i/o timeout',
    'connection timed out; no servers could be reached',
    '10250: no route to host',
    'dial tcp …:10250: connect: no route to host',
    'dial tcp …:10250: getsockopt: no route to host',
    'dial tcp …:10250: i/o timeout',
    'error dialing backend: dial tcp …:10250: getsockopt: connection timed out',
    'error dialing backend: dial tcp …:10250: connect: connection timed out',
    'error dialing backend: dial tcp …:10250: i/o timeout',
    'error dialing backend: dial tcp …:10250: connect: no route to host',
    'BIRD is not ready: BGP not established',
    'filter_FWD_…_REJECT',
    'filter_IN_…_REJECT',
    '[UFW BLOCK]',
    'reject-with icmp-host-prohibited',
  ],
  async run(facts) {
    const { results, blockages, limits, gaps } = await facts.get(tracedFlows);
    const open = results.flatMap(({ flow, unknown }) =>
      unknown === undefined || isOptional(flow) ? [] : [`cannot tell whether ${flowLabel(flow)} passes: ${unknown}`],
    );
    open.push(...gaps);
    const problems = blockages.flatMap(problemOf);
    return open.length > 0 || limits.length === 0 ? partly(problems, open) : { problems, passed: limits.join('; ') };
  },
});
