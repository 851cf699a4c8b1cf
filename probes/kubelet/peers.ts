import { withPort } from '../address.ts';
import { defineCheck } from '../check.ts';
import type { Evidence, Problem } from '../finding.ts';
import { wayOut, wayOutEvidence } from '../flows/way-out.ts';
import { isConclusive, type PeerProbe, peerProbes } from './facts/peer-probes.ts';

const probeEvidence = ({ name, address, port, failure = '' }: PeerProbe): Evidence => ({
  source: `${name} at ${withPort(address, port)}`,
  text: failure,
});

export const peers = defineCheck({
  id: 'kubelet.peers',
  title: "A few other nodes' kubelet ports can be reached from this node",
  about:
    'A security group that closes port 10250 cannot be seen from the node that it closes, so each agent calls up to ' +
    'three other kubelets, chosen so that every node is called by some. A failure is info that names the other node, ' +
    'since many clusters let only the control plane in. It is a warning only when several peers that once answered all fail, and are still Ready a minute later.',
  quietOn: [
    'Any HTTP status or TLS error, which proves the way open',
    'A peer that is not Ready, or has left the cluster',
  ],
  symptoms: ['10250: connect: connection timed out', '10250: getsockopt: connection timed out', '10250: i/o timeout'],
  async run(facts) {
    const probes = (await facts.get(peerProbes)).filter(({ confirmed }) => confirmed?.current !== false);
    const failed = await Promise.all(
      probes
        .filter(({ failure }) => failure !== undefined)
        .map(async (peer) => ({
          peer,
          way: await wayOut(facts, { dst: peer.address, protocol: 'tcp', dport: peer.port }),
        })),
    );
    const shared = {
      impact: ['a caller on this node, such as metrics-server or an API server, cannot reach that kubelet either'],
      probed: true,
    };

    // With one peer, nothing tells which of the two ends is at fault.
    const allFail = probes.length > 1 && probes.every(({ confirmed }) => confirmed && isConclusive(confirmed));
    if (allFail && probes.some(({ onceWorked }) => onceWorked)) {
      return [
        {
          ...shared,
          subject: 'all peers',
          severity: 'warning',
          summary: `None of the ${failed.length} other kubelets that this node calls can be reached any more`,
          evidence: failed.flatMap(({ peer, way }) => [probeEvidence(peer), wayOutEvidence(way)]),
          remedy: { text: "Look for a recent change to this node's firewall, uplink or security group." },
          explainedBy: [
            { check: 'firewall.blocked-flow' },
            { check: 'route.blocked-flow' },
            { check: 'conntrack.table-full' },
          ],
        },
      ];
    }
    return failed.map(({ peer, way }): Problem => {
      const elsewhere = `Read ${peer.name}'s own findings. If it has none, a security group or firewall between the nodes is the block.`;
      const here = 'If pods or programs on this node must reach that kubelet, change what the evidence names.';
      return {
        ...shared,
        subject: `node ${peer.name}`,
        severity: 'info',
        summary:
          typeof way === 'string'
            ? `The kubelet of ${peer.name} cannot be reached from this node`
            : `This node stops its own calls to the kubelet of ${peer.name}`,
        evidence: [probeEvidence(peer), wayOutEvidence(way)],
        remedy: { text: typeof way === 'string' ? elsewhere : here },
      };
    });
  },
});
