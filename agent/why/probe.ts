// One real connection from the source. Where it and the trace disagree, it is right.
import { withPort } from '../../probes/address.ts';
import { messageOf } from '../../probes/errors.ts';
import type { Knock } from '../../probes/host/net/probe.ts';
import type { Cause } from './cause.ts';
import type { ClusterView } from './cluster-view.ts';
import { sourceOf } from './follow.ts';
import type { Outcome } from './outcome.ts';
import type { Dial, Origin, Plan } from './plan.ts';
import { podOn } from './pod-space.ts';

async function knock(view: ClusterView, origin: Origin, { protocol }: Plan, dial: Dial): Promise<Knock> {
  const node = await view.nodes.reach(origin.node ?? '');
  if (node instanceof Error) throw node;
  const from = sourceOf(origin, dial);
  const aim = { address: dial.address, port: dial.port, protocol };
  if (from.kind !== 'pod') return node.host.knock(aim);
  const { netns, closed } = (await podOn(node, from.address)) ?? {};
  if (netns === undefined || closed !== undefined)
    throw new Error(`${origin.label} cannot be entered: ${closed ?? 'its network namespace was not found'}`);
  return node.host.knock({ ...aim, netns });
}

function resultText({ outcome, error, seconds }: Knock): string {
  if (outcome === 'answered') return `was answered in ${Math.ceil(seconds * 1000)} ms`;
  if (outcome === 'refused') return 'was refused';
  return outcome === 'unreachable' ? `failed with ${error ?? 'an error'}` : `got no answer in ${seconds.toFixed(1)} s`;
}

function unexplained({ unseen, clear }: Outcome, origin: Origin, plan: Plan, result: Knock, said: string): Cause {
  const places = unseen.length > 0 ? `Look at what could not be seen: ${unseen.join('; ')}. ` : '';
  const suspects =
    result.outcome === 'refused'
      ? 'Something answered with a refusal: the far end has no listener on that port, or a firewall on the way rejects it.'
      : 'A security group, a network ACL or a switch can drop it there, and so can an eBPF program on a link or a full queue of the server.';
  return {
    check: 'connection.unexplained',
    subject: `${origin.label} → ${plan.label}/${plan.protocol}`,
    severity: 'critical',
    node: origin.node,
    summary: `A real connection ${resultText(result)}, ${clear ? 'though nothing that nodenet can see stops it' : 'and the part of the path that could be judged does not say why'}`,
    impact: [],
    evidence: [{ source: 'probe', text: `the call to ${said}` }],
    remedy: { text: `${places}${suspects} tcpdump at both ends shows which side loses it.` },
  };
}

export async function withProbe(view: ClusterView, origin: Origin, plan: Plan, outcome: Outcome): Promise<Outcome> {
  const noting = (note: string, changes: Partial<Outcome> = {}): Outcome => ({
    ...outcome,
    ...changes,
    notes: [...(changes.notes ?? outcome.notes), note],
  });
  const [dial] = plan.dials;
  if (!dial) return noting('No probe was sent: there is no address to call.');
  const result = await knock(view, origin, plan, dial).catch(messageOf);
  // Whoever asks for a probe wants more than the trace's word.
  if (typeof result === 'string')
    return noting(`No probe was sent: ${result}.`, outcome.verdict === 'works' ? { verdict: 'unknown' } : {});

  const said = `${withPort(dial.address, dial.port)} ${resultText(result)}`;
  const note = `The probe to ${said}.`;
  if (result.outcome === 'timeout' && plan.protocol === 'udp' && dial.port !== 53)
    return noting(`${note} That proves nothing: most UDP servers ignore what they do not understand.`);
  if (outcome.verdict === 'mixed') return noting(`${note} It tried only one of the endpoints.`);

  if (result.outcome === 'answered') {
    // A connection opens with small packets, which an MTU does not stop.
    const standing = outcome.causes.filter(({ kind }) => kind === 'mtu');
    if (standing.length > 0) return noting(`${note} It sent no large packet.`, { causes: standing });
    const refuted = outcome.causes.map(({ summary }) => `The probe got through, in spite of this: ${summary}.`);
    const isPartial = outcome.verdict !== 'works' && plan.endpoints.length > 1;
    const changes = { causes: [], notes: [...outcome.notes, ...refuted], clear: false };
    return isPartial
      ? noting(`${note} It tried only one of the endpoints.`, { ...changes, verdict: 'unknown' })
      : noting(note, { ...changes, verdict: 'works', ways: outcome.ways.map((way) => ({ ...way, verdict: 'works' })) });
  }
  const ways =
    outcome.ways.length === 1 ? outcome.ways.map((way) => ({ ...way, verdict: 'fails' as const })) : outcome.ways;
  if (outcome.causes.length === 0)
    return { ...outcome, verdict: 'fails', ways, causes: [unexplained(outcome, origin, plan, result, said)] };
  return noting(note, { verdict: 'fails', ways });
}
