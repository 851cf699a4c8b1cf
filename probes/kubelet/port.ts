import { familyOf, isAddress, isLoopback, isUnspecified, withPort } from '../address.ts';
import { defineCheck } from '../check.ts';
import type { Facts } from '../facts.ts';
import type { Evidence, Problem } from '../finding.ts';
import { isFirstPass } from '../flows/probed/origins.ts';
import { flowsOf, tracedFlows } from '../flows/traced.ts';
import { wayOut } from '../flows/way-out.ts';
import type { KubeletAnswer } from '../host/net/dial.ts';
import { advertisedAddress } from '../node/addresses.ts';
import { isRecent } from '../node/age.ts';
import { distribution } from '../node/installation.ts';
import { reconfigure, settingEvidence } from '../node/kubelet/reconfigure.ts';
import { kubeletSettings } from '../node/kubelet/settings.ts';
import { hasFailed, kubeletListener, selfProbes } from './facts/endpoint.ts';
import { peerProbes } from './facts/peer-probes.ts';

const CALLERS = 'kubectl exec, logs and port-forward, and metrics-server,';
const REFUSED = `${CALLERS} fail with 'connection refused'`;

function reaches(bound: string, target: string | undefined): boolean {
  if (bound === '*') return true;
  if (target === undefined) return !isLoopback(bound);
  return bound === target || (isUnspecified(bound) && familyOf(bound) === familyOf(target));
}

async function nothingListens(facts: Facts, port: number): Promise<Problem> {
  const { process, settingsKnown } = await facts.get(kubeletSettings);
  const { restartKubelet } = await facts.get(distribution);
  const starting = await isRecent(facts);
  const state = process ? 'runs but has not opened it' : 'is not running';
  const unseen = settingsKnown
    ? ''
    : ' Its settings cannot be seen from here, so also see whether it uses another port.';
  return {
    subject: 'kubelet listener',
    severity: starting ? 'info' : 'critical',
    summary: `Nothing listens on port ${port}: the kubelet ${state}${starting ? ', as the node has only just started' : ''}`,
    impact: [REFUSED],
    evidence: [
      { source: 'listening sockets', text: `none on ${port}/tcp` },
      { source: 'processes', text: process ? `${process.program} runs as process ${process.pid}` : 'no kubelet' },
    ],
    remedy: {
      text: `Start the kubelet. If it stops again, the last lines of its log say why.${unseen}`,
      commands: [restartKubelet],
    },
    explainedBy: [{ check: 'kubelet.config' }, { check: 'kubelet.client-certificate' }],
  };
}

async function wrongAddress(facts: Facts, bound: string): Promise<Problem> {
  const target = await facts.get(advertisedAddress);
  return {
    subject: 'kubelet address',
    severity: 'critical',
    summary: `The kubelet listens only on ${bound}, ${target ? `but is called at ${target.address}` : 'which is loopback'}`,
    impact: [REFUSED],
    evidence: [
      { source: 'listening sockets', text: bound },
      settingEvidence(await facts.get(kubeletSettings), 'address'),
      ...(target ? [{ source: target.source, text: target.address }] : []),
    ],
    // The kubelet takes 0.0.0.0 to mean both families.
    remedy: await reconfigure(facts, 'address', '0.0.0.0'),
    explainedBy: [{ check: 'kubelet.node-ip' }],
  };
}

function noAnswer(port: number, { connectSeconds, failure }: KubeletAnswer, probe: Evidence, always: boolean): Problem {
  const connected = connectSeconds !== undefined;
  return {
    subject: 'kubelet answer',
    severity: 'warning',
    summary:
      (connected
        ? `What listens on port ${port} takes connections but does not answer HTTPS`
        : `Port ${port} is open, but takes no connection even from this node`) + (always ? '' : ', some of the time'),
    impact: [`${CALLERS} ${failure === 'timeout' ? 'time out' : 'fail'}`],
    evidence: [probe],
    remedy: {
      text:
        `See who holds the port and whether its queue is full: ss -ltnp 'sport = :${port}'. ` +
        'Stop another program; restart a kubelet that hangs.',
    },
    explainedBy: connected ? [] : [{ check: 'firewall.blocked-flow' }, { check: 'conntrack.table-full' }],
  };
}

/** What the trace of the control plane's packets adds, since a request over loopback proves nothing of them. */
async function wayIn(facts: Facts): Promise<{ blocked: boolean; text: string }> {
  const traced = await facts.ifKnown(tracedFlows);
  const statuses = traced ? flowsOf(traced, 'kubelet').map(({ status }) => status) : [];
  if (statuses.some((status) => status === 'fails' || status === 'mixed')) {
    return { blocked: true, text: "this node stops the control plane's packets on their way in: see the findings" };
  }
  const clear = statuses.length > 0 && statuses.every((status) => status === 'passes');
  if (!clear) return { blocked: false, text: "the control plane's way in could not be traced" };
  // Nodes mostly share their security groups, so what closes another's port is likely to close this one's.
  const peer = (await facts.ifKnown(peerProbes))?.find(
    ({ failure, confirmed }) => failure === 'timeout' && confirmed?.current,
  );
  const hint = peer
    ? `; calls to that of ${peer.name} time out, so look at security groups and firewalls outside the nodes`
    : '';
  return { blocked: false, text: `nothing on this node blocks it${hint}` };
}

export const port = defineCheck({
  id: 'kubelet.port',
  title: 'The kubelet answers on its port, at the address where it is called',
  about:
    'When `kubectl exec` or `logs` cannot reach port 10250, there are four possibilities. This check reports two: ' +
    'nothing listens, or the kubelet is bound to another address than the one it advertises. A firewall on the node ' +
    'is reported by `firewall.blocked-flow`. With none of these, the block lies outside: in a security group, or a firewall on the way. A kubelet that hangs, even every other time, is a warning.',
  quietOn: [
    'A custom port',
    'An answer of 401, 403 or 404, which proves that the kubelet is reachable',
    'A firewall that opens the port to the control plane only, and so not to this node itself',
    "A kubelet bound to the node's own address",
    'A kubelet on loopback where a tunnel ends there, as in k3s and RKE2',
  ],
  symptoms: [
    'error dialing backend: dial tcp …:10250: getsockopt: connection timed out',
    'error dialing backend: dial tcp …:10250',
    'error dialing backend',
    '10250: connect: connection refused',
    '10250: getsockopt: connection refused',
    '10250: i/o timeout',
    '10250: no route to host',
    '10250: connect: no route to host',
  ],
  async run(facts) {
    const { port, addresses } = await facts.get(kubeletListener);
    if (addresses.length === 0) return [await nothingListens(facts, port)];
    const [answers, target, way] = await Promise.all([
      facts.get(selfProbes),
      facts.get(advertisedAddress),
      wayIn(facts),
    ]);
    const { tunnel } = await facts.get(distribution);
    const bound = addresses.map((address) => withPort(address, port)).join(' and ');
    const viaTunnel = tunnel && addresses.some((address) => isAddress(address) && isLoopback(address));
    if (!viaTunnel && !addresses.some((it) => reaches(it, target?.address))) return [await wrongAddress(facts, bound)];

    const failed = answers.filter(hasFailed);
    const [answer] = failed;
    if (answer?.failure === undefined) {
      return { passed: `the kubelet listens on ${bound}; ${way.text}` };
    }
    if (answer.connectSeconds === undefined) {
      if (way.blocked) return { passed: `the kubelet listens, but ${way.text}` };
      // A port that is open to the control plane alone is closed to this probe too, and that harms nothing.
      const stop = await wayOut(facts, { dst: answer.address, protocol: 'tcp', dport: port });
      if (typeof stop !== 'string') {
        return {
          passed: `the kubelet listens on ${bound}, and was not asked because ${stop.source} stops the node's own calls`,
        };
      }
    }
    const always = failed.length === answers.length;
    const text = always ? answer.failure : `${answer.failure} in ${failed.length} of ${answers.length} requests`;
    const probe = { source: `GET https://${withPort(answer.address, port)}/`, text };
    return [{ ...noAnswer(port, answer, probe, always), probed: !(await facts.get(isFirstPass)) }];
  },
});
