import { familyOf, withPort } from '../../address.ts';
import { defineFact, type Facts } from '../../facts.ts';
import type { Flow, FlowKind, FlowResult } from '../../flows/flow.ts';
import { judgedFlows } from '../../flows/judged.ts';
import { apiProbes } from '../../flows/probed/api.ts';
import { dnsProbes } from '../../flows/probed/dns.ts';
import { podProbeLimit } from '../../flows/probed/origins.ts';
import { type PeerVerdict, peerVerdicts } from '../../flows/probed/peer-state.ts';
import { isPod } from '../../flows/probed/peers.ts';
import { arrives, type Probe, probeEvidence } from '../../flows/probed/probe.ts';
import type { FlowStanding } from '../../flows/standing.ts';
import { tracedFlows } from '../../flows/traced.ts';

/** The flows that a probe from the probe pod could prove. */
const ofProbePod: FlowKind[] = ['pod-api', 'dns', 'to-remote-pod'];

const addressOf = ({ address, port, protocol }: { address: string; port?: number; protocol: string }): string =>
  `${port === undefined ? address : withPort(address, port)}/${protocol}`;

function said(sent: Probe): string {
  const { source, text } = probeEvidence(sent);
  return `${source}: ${text}`;
}

/** `counts` says whether a failure can be believed. */
function ofProbe(
  kind: FlowKind,
  sent: Probe,
  counts = sent.from.kind === 'node' || sent.traced !== undefined,
): FlowStanding {
  const doubtful = sent.excuse !== undefined || sent.health === 'rejected' || !counts;
  const failed = doubtful ? 'unknown' : 'fails';
  const status = sent.health === 'works' || sent.health === 'slow' ? 'proven' : failed;
  return {
    kind,
    from: sent.from.kind,
    to: sent.name,
    address: addressOf(sent),
    status,
    reason: probeEvidence(sent).text,
  };
}

function ofPeer({ state, pods }: PeerVerdict): FlowStanding[] {
  const sent = pods.find((it) => it.from.kind === 'pod' && isPod(it));
  return sent ? [ofProbe('to-remote-pod', sent, !['away', 'unsure', 'silent pod'].includes(state))] : [];
}

async function probed(facts: Facts, peers: PeerVerdict[]): Promise<FlowStanding[]> {
  const [api, dns = []] = await Promise.all([facts.ifKnown(apiProbes), facts.ifKnown(dnsProbes)]);
  const lookups = dns.filter(({ outside }) => !outside).flatMap(({ main, others }) => [main, ...others]);
  return [
    ...(api?.service ?? []).map((it) => ofProbe(it.from.kind === 'pod' ? 'pod-api' : 'node-api', it)),
    ...lookups.filter(({ from }) => from.kind === 'pod').map((it) => ofProbe('dns', it)),
    ...peers.flatMap(ofPeer),
  ];
}

/** An answer from the far end of a tunnel shows that the outer packets pass in both directions. */
function throughTunnel(
  { tunnel, from, to }: Flow,
  peers: PeerVerdict[],
): Pick<FlowStanding, 'status' | 'reason'> | undefined {
  const verdict = peers.find(
    (it) =>
      tunnel !== undefined &&
      it.tunnel?.link.name === tunnel &&
      [from.address, to.address].includes(it.peer.remote?.node ?? it.peer.address),
  );
  const answered = verdict?.pods.find(arrives);
  if (answered) return { status: 'proven', reason: said(answered) };
  const [lost] = verdict?.state === 'no pod network' || verdict?.state === 'cut off' ? verdict.pods : [];
  return lost && { status: 'fails', reason: said(lost) };
}

function byTrace(
  { flow, status, unknown }: FlowResult,
  overruled: boolean,
  limits: string[],
): Pick<FlowStanding, 'status' | 'reason'> {
  if (overruled)
    return { status: 'unknown', reason: 'the trace says that it fails, by a cause that a probe was seen to pass' };
  if (status === 'passes') return { status: 'traced', reason: ofProbePod.includes(flow.kind) ? limits[0] : undefined };
  if (status === 'policy') return { status: 'unknown', reason: 'NetworkPolicy stops it for every pod that was tried' };
  if (status === 'unknown') return { status, reason: unknown };
  return { status: 'fails', reason: `this node stops it${status === 'mixed' ? ' some of the time' : ''}` };
}

/** Each needed flow, by a probe where one was sent and by the trace otherwise. */
export const flowStandings = defineFact(async (_, facts): Promise<FlowStanding[]> => {
  const [traced, judged, peers = [], limits] = await Promise.all([
    facts.ifKnown(tracedFlows),
    facts.ifKnown(judgedFlows),
    facts.ifKnown(peerVerdicts),
    podProbeLimit(facts),
  ]);
  const seen = await probed(facts, peers);
  const used = new Set<FlowStanding>();
  const needed = (traced?.results ?? []).flatMap((result): FlowStanding[] => {
    const { flow } = result;
    const address = addressOf({ ...flow, address: flow.to.address });
    const overruled =
      result.status === 'passes' && judged?.judgements.some((it) => it.flow === flow && it.failures.length > 0);
    const row = {
      kind: flow.kind,
      from: flow.from.name,
      to: flow.to.name,
      address,
      ...byTrace(result, overruled === true, limits),
    };
    // Any peer's pod stands for the one that was traced, but only in the same address family.
    const isAlike = (it: FlowStanding): boolean =>
      it.kind === 'to-remote-pod' && it.address.startsWith('[') === (familyOf(flow.to.address) === 'ipv6');
    const probes = seen.filter((it) => it.kind === flow.kind && (it.address === address || isAlike(it)));
    for (const it of probes) used.add(it);
    // What stops other pods than the probe pod, or other endpoints, is not undone by its success.
    if (row.status === 'fails') return [row];
    const telling = probes.filter(({ status }) => status !== 'unknown');
    if (telling.length > 0) return probes;
    return [{ ...row, ...(probes[0] && { reason: probes[0].reason }), ...throughTunnel(flow, peers) }];
  });
  const all = [...needed, ...seen.filter((it) => !used.has(it))];
  return [...new Map(all.map((it) => [JSON.stringify(it), it])).values()];
});
