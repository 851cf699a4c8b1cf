import { withPort } from '../address.ts';
import { defineCheck } from '../check.ts';
import type { Evidence, Problem } from '../finding.ts';
import { describeBlockage, stepEvidence } from '../flows/impact.ts';
import { probeEvidence } from '../flows/probed/probe.ts';
import { tracedFlows } from '../flows/traced.ts';
import { lossEvidence } from '../node/losses.ts';
import { RECREATE } from '../path/attachment.ts';
import type { PathCause } from '../path/connection.ts';
import { podLabel } from '../path/space.ts';
import { sh } from '../shell.ts';
import { type Attempt, attemptKey, unansweredAttempts } from './facts/attempts.ts';
import { type FailingClass, failingClasses } from './facts/failing-classes.ts';
import { type SilentKubelet, silentKubelet } from './facts/silent-kubelet.ts';
import { type SilentPod, silentPods } from './facts/silent-pods.ts';
import { tracedAttempts } from './facts/traced-attempts.ts';
import { counted, grouped, someOf } from './wording.ts';

const SHOWN = 4;

function callerOf({ from, source }: Attempt): string {
  if (from.kind === 'pod') return `pod ${from.pod.name ?? source}`;
  return from.kind === 'node' ? 'the node' : source;
}

const label = (attempt: Attempt): string =>
  `${callerOf(attempt)} → ${withPort(attempt.address, attempt.port)}/${attempt.protocol}`;

function signOf(attempt: Attempt): Evidence {
  const { socket, entry, address } = attempt;
  if (socket)
    return { source: 'sockets', text: `${attemptKey(attempt)}: the SYN was resent ${counted(socket.resends, 'time')}` };
  const server = entry && entry.server !== address ? `, sent on to ${withPort(entry.server, entry.serverPort)}` : '';
  return {
    source: 'conntrack',
    text: `${attemptKey(attempt)}${server}: ${counted(entry?.count ?? 1, 'attempt')} with no answer`,
  };
}

const impactOf = (attempts: Attempt[]): string[] => attempts.slice(0, SHOWN).map((it) => `${label(it)} gets no answer`);

function ofCause(cause: PathCause, attempts: Attempt[], losses: Evidence[]): Problem {
  const { check, subject, kind, severity, summary, evidence, remedy, path, explainedBy = [] } = cause;
  // Someone may have written the rule to stop just this, or have left pods without egress on purpose. A silent gateway
  // may lead only to a network that the cluster does not need, and few pods call themselves through a Service.
  const mayBeMinor = kind === 'rule' || kind === 'masquerade' || ['traffic.next-hop', 'pod.hairpin'].includes(check);
  return {
    subject,
    severity: severity === 'critical' && !mayBeMinor ? 'critical' : 'warning',
    summary: `Real connections get no answer (${someOf(attempts.slice(0, 1).map(label))}). ${summary}`,
    impact: impactOf(attempts),
    evidence: [...evidence, ...attempts.slice(0, SHOWN).map(signOf), ...losses],
    remedy,
    path,
    explainedBy: [{ check, subject }, ...explainedBy, { check: 'route.node-links' }],
    probed: true,
  };
}

function ofClass({ peer, attempts, control, example }: FailingClass, losses: Evidence[]): Problem {
  const { explanation, attempt } = example;
  const peerName = peer && (peer.nodeName ?? peer.node ?? peer.subnet);
  const server = attempt.entry?.server ?? attempt.address;
  const source = explanation.attempts[0]?.source;
  const ruledOut = explanation.clear
    ? `nothing on this node stops ${label(attempt)}, which leaves${source === undefined ? '' : ` from ${source}`}`
    : `no cause was found for ${label(attempt)}; not seen: ${explanation.unseen.join('; ')}`;
  const where =
    peerName === undefined
      ? "Look beyond this node: its gateway, a NAT gateway or a cloud firewall. If the packets leave with a pod's " +
        'address, the network needs a route back to it, or the node a masquerade rule. If egress is closed on purpose, silence this finding.'
      : `Look at nodenet's report on ${peerName}, and then at what lies between the two nodes, such as a cloud firewall.`;
  return {
    subject: peerName === undefined ? 'egress' : `pods of ${peerName}`,
    severity: 'warning',
    summary:
      peerName === undefined
        ? 'No connection from a pod to the outside gets an answer, while other connections work'
        : `No connection to a pod on ${peerName} gets an answer, while that node answers on its own address`,
    impact: impactOf(attempts),
    evidence: [
      ...attempts.slice(0, SHOWN).map(signOf),
      { source: 'works beside it', text: `${attemptKey(control)} had an answer in the last ${control.idle + 1} s` },
      { source: 'ruled out', text: ruledOut },
      ...losses,
    ],
    path: explanation.hops.flatMap(({ place, steps }) => steps.map((step) => stepEvidence(step, `${place}: `))),
    remedy: { text: `${where} To watch the packets leave: ${sh`tcpdump -ni any host ${server}`}` },
    // Without Calico's routes, the pods of other nodes look like the outside.
    explainedBy:
      peerName === undefined
        ? [{ check: 'cni.calico-bgp' }]
        : [{ check: 'traffic.peers', subject: `node ${peerName}` }],
    probed: true,
  };
}

function ofKubelet({ peer: { name }, attempt, control }: SilentKubelet): Problem {
  return {
    subject: `kubelet of ${name}`,
    severity: 'warning',
    summary: `Real calls to the kubelet of ${name} are lost between the nodes or on that node, while its pods answer`,
    impact: impactOf([attempt]),
    evidence: [signOf(attempt), probeEvidence(control)],
    remedy: {
      text: `Read the findings of ${name}. If it has none, open TCP ${attempt.port} in the security group or firewall between the nodes.`,
    },
    probed: true,
  };
}

function ofPod({ pod, attempt, knocks }: SilentPod): Problem {
  const veth = pod.vethName ?? 'any';
  return {
    subject: `pod ${podLabel(pod)}`,
    severity: 'warning',
    summary: `Pod ${podLabel(pod)} answers no packet from its own node, and no rule, route or link here shows why`,
    impact: impactOf([attempt]),
    evidence: [
      signOf(attempt),
      probeEvidence(knocks),
      { source: 'ruled out', text: 'the rules and routes of the node and of the pod let that call pass' },
    ],
    remedy: {
      text:
        `Look at what nodenet does not read, at both ends of the pod's link: tc filters, XDP programs and the ARP settings. ` +
        `To watch the packets: ${sh`tcpdump -eni ${veth}`}. ${RECREATE}`,
    },
    explainedBy: [{ check: 'pod.cut-off' }],
    probed: true,
  };
}

export const stuckConnections = defineCheck({
  id: 'witness.stuck-connections',
  title: 'The connections that pods and the node really open get an answer',
  about:
    'Finds sockets that keep resending a SYN, in every pod and on the node, and TCP and DNS entries of the conntrack ' +
    'table that have had no answer. Up to six a cycle are traced through the pod and the node. It is a finding when ' +
    'the trace names a cause here. With no cause, it is one when all egress, or all traffic to the pods of one node, ' +
    'fails to three or more servers while another connection works. So is a call to the kubelet of a node whose pods answer, ' +
    'and one to a pod here that does not even refuse a closed port.',
  quietOn: [
    'an app that calls a dead server, a deleted pod, or a Service with no endpoints',
    'one-way UDP, such as statsd',
    'connections that NetworkPolicy stops',
    "a rule that keeps pods from the cloud's metadata address",
    'a peer that is down or has just come back',
  ],
  symptoms: ['SYN_SENT', '[UNREPLIED]'],
  async run(facts) {
    const { all, limits } = await facts.get(unansweredAttempts);
    if (all.length === 0) return limits.length > 0 ? { passed: limits.join('; ') } : [];
    const [{ traced }, classes = [], kubelet, pods = [], flows, losses] = await Promise.all([
      facts.get(tracedAttempts),
      facts.ifKnown(failingClasses),
      facts.ifKnown(silentKubelet),
      facts.ifKnown(silentPods),
      facts.ifKnown(tracedFlows),
      lossEvidence(facts),
    ]);
    // A cause that stops a needed flow has its finding already.
    const reported = (flows?.blockages ?? []).filter(({ failures }) => describeBlockage(failures).severity !== 'info');
    const blamed = traced
      .flatMap(({ attempt, faults }) => faults.map((cause) => ({ attempt, cause })))
      .filter(({ cause }) => !reported.some((it) => it.cause.subject === cause.subject));
    const problems = [
      ...grouped(blamed, ({ cause }) => cause.subject).map(([, alike]) =>
        ofCause(alike[0].cause, [...new Set(alike.map(({ attempt }) => attempt))], losses),
      ),
      ...classes.map((found) => ofClass(found, losses)),
      ...(kubelet ? [ofKubelet(kubelet)] : []),
      ...pods.map(ofPod),
    ];
    const blameless = traced.filter(({ faults }) => faults.length === 0).map(({ attempt }) => label(attempt));
    const notes = [
      ...(blameless.length > 0 ? [`no answer, and no fault of this node found: ${someOf(blameless)}`] : []),
      ...limits,
    ];
    return notes.length > 0 ? { problems, passed: notes.join('; ') } : problems;
  },
});
