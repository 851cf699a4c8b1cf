import { prefixOf } from '../address.ts';
import { defineCheck } from '../check.ts';
import type { Evidence } from '../finding.ts';
import { podProbeLimit } from '../flows/probed/origins.ts';
import { type PeerState, type PeerVerdict, peerVerdicts } from '../flows/probed/peer-state.ts';
import { isPrompt, medianSeconds, type Probe } from '../flows/probed/probe.ts';
import { problemOf, type Symptom } from '../path/probed.ts';

const suspects = [
  'pod.peer-routes',
  'route.flannel-link',
  'route.flannel-peers',
  'route.pod-overlap',
  'cni.calico-bgp',
  'cni.calico-tunnel',
  'cni.calico-address',
  'cni.flannel-subnet',
  'cni.agent',
];

const notes: Partial<Record<PeerState, string>> = {
  works: 'answers through the pod network',
  away: 'is down, starting or gone',
  unsure: 'is not known to answer through the pod network, where policy or a firewall may keep it silent',
  'silent pod': 'answers through the pod network, though its pod does not',
};

type Wording = Pick<Symptom, 'summary' | 'advice'>;

function noPodNetwork({ peer: { name, remote }, tunnel, route }: PeerVerdict): Wording {
  const first = `Read ${name}'s own findings first. If it has none,`;
  if (tunnel) {
    const outer = tunnel.port === undefined ? 'IP protocol 4' : `UDP ${tunnel.port}`;
    return {
      summary: `This node and ${name} reach each other, and ${outer} between them does not: the tunnel ${tunnel.link.name} carries nothing`,
      advice: `${first} a security group, firewall or switch between the nodes is the likely block: open ${outer} in both directions. tcpdump on each node's uplink shows whether the packets leave and arrive.`,
    };
  }
  if (remote?.observed === false && route?.route && prefixOf(route.route.dst) === 0) {
    return {
      summary: `This node has no route to the pods of ${name}, and its default route does not lead to them`,
      advice: `See why the pod network's agent on this node has not added a route to ${remote.subnet} by way of ${name}. Where the cloud's network routes pods, look at its route table.`,
    };
  }
  return {
    summary: `This node and ${name} reach each other, and packets to that node's pods are lost`,
    advice: `${first} the network between the nodes drops packets with pods' addresses: look for a source and destination check, port security or a route table.`,
  };
}

function wordingOf(verdict: PeerVerdict, failing: Probe): Wording | undefined {
  const { name } = verdict.peer;
  const between = "Look at the errors and drops of both nodes' uplinks (ip -s link), and at the network between them.";
  switch (verdict.state) {
    case 'no pod network':
      return noPodNetwork(verdict);
    case 'cut off':
      return {
        summary: `This node cannot reach ${name} at all, though that node is up`,
        advice: 'Look for a recent change to a security group, firewall, switch or route table between the two nodes.',
      };
    case 'no way back':
      return {
        summary: `${name} answers this node, and its answers to this node's pods do not arrive`,
        advice: `Nothing needs changing here. See that ${name} has a route to this node's pods, and that the network between lets their addresses pass.`,
      };
    case 'pods stopped':
      return {
        summary: `This node's pods cannot reach the pods of ${name}, though the node itself can`,
        advice:
          "Look at what only forwarded packets meet on either node: the pods' links, forwarding, and tc or eBPF programs. If other pods work, delete this node's probe pod.",
      };
    case 'lossy': {
      const share = failing.tries.filter((it) => !isPrompt(it)).length / failing.tries.length;
      return {
        summary: `About ${Math.round(share * 10) * 10}% of the probes to the pods of ${name} are lost`,
        advice: between,
      };
    }
    case 'slow': {
      const time = Math.round((medianSeconds(failing.tries) ?? 0) * 10) * 100;
      return { summary: `A packet to the pods of ${name} takes about ${time} ms there and back`, advice: between };
    }
    default:
      return undefined;
  }
}

function symptomOf(verdict: PeerVerdict, all: PeerVerdict[]): Symptom[] {
  const { peer, state, host, answers, pods, route, theirs, reports } = verdict;
  const partial = state === 'lossy' || state === 'slow';
  const failing = pods.find(({ health, excuse }) => !excuse && health === (partial ? state : 'dead')) ?? host;
  const wording = wordingOf(verdict, failing);
  if (!wording) return [];
  const more: Evidence[] = [];
  if (answers && host.health === 'dead') more.push({ source: `the kubelet of ${peer.name}`, text: 'answered' });
  if (route) more.push({ source: 'route', text: route.text });
  if (reports !== undefined) more.push({ source: `the NodenetProblem condition of ${peer.name}`, text: reports });
  // When several peers are all alike, they are not the ones at fault.
  const quiet = theirs && (reports !== undefined || all.length < 2 || all.some((it) => it.state !== state));
  const own = {
    summary: `The pods of ${peer.name} do not answer as they should, and that node reports a fault of its own`,
    advice: `Read the findings of ${peer.name}. Nothing needs changing here.`,
  };
  return [
    {
      subject: `node ${peer.name}`,
      ...(quiet && reports !== undefined ? own : wording),
      impact: [`connections between this node's pods and those of ${peer.name} ${partial ? 'are slow' : 'time out'}`],
      failing: state === 'cut off' && host.traced?.status === 'fails' ? host : failing,
      probes: [host, ...pods],
      towards: state === 'pods stopped' ? undefined : peer.name,
      quiet,
      more,
      suspects: state === 'pods stopped' ? [...suspects, 'traffic.api-server'] : suspects,
    },
  ];
}

export const peers = defineCheck({
  id: 'traffic.peers',
  title: 'Packets get to a few other nodes and back through the pod network',
  about:
    'The agent calls three other nodes by their node address, and through the pod network: their probe pod, a DNS pod, ' +
    'and their end of the tunnel or their bridge, from the probe pod and from the node. A reset counts as an answer. ' +
    'Which calls fail tells which layer does. A path that is dead while the peer answers is a warning on both nodes, ' +
    'unless the probes or its own agent show the fault to be on one of them.',
  quietOn: [
    'A peer that is down, reboots or has left',
    'NetworkPolicy that denies the probe pod',
    'A host firewall that drops calls to closed ports',
    'A peer that has no pod yet',
  ],
  symptoms: ['pods on different nodes cannot reach each other'],
  async run(facts) {
    const verdicts = await facts.get(peerVerdicts);
    const symptoms = verdicts.flatMap((verdict) => symptomOf(verdict, verdicts));
    const said = verdicts.map(({ peer, state }) => `${peer.name} ${notes[state] ?? 'has a finding'}`);
    return {
      problems: await Promise.all(symptoms.map((symptom) => problemOf(facts, symptom))),
      passed: [...said, ...(await podProbeLimit(facts))].join('; '),
    };
  },
});
