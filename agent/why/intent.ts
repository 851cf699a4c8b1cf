// Lays NetworkPolicy over a traced connection: it names the policy behind a drop, and one that nothing enforces.
import { messageOf } from '../../probes/errors.ts';
import { entersPolicyEngine } from '../../probes/flows/network-policy.ts';
import type { Step } from '../../probes/packet/trace/branch.ts';
import { shortList } from '../../probes/text.ts';
import { type Cause, objectCause } from './cause.ts';
import type { ClusterView } from './cluster-view.ts';
import { labelText } from './directory.ts';
import { fullName, type Pod } from './objects.ts';
import { distinctCauses, type Outcome, verdictOf, type Way } from './outcome.ts';
import type { Origin, Plan } from './plan.ts';
import { allowedText, type Denial, denials, type Party, type Traffic } from './policy.ts';

/** kube-network-policies and kindnet decide in a program, which the tracer takes to accept. */
const queuesForPolicy = ({ rule }: Step): boolean =>
  rule !== undefined && rule.table.endsWith('-network-policies') && /\bqueue\b/.test(rule.text);

const policyNames = ({ policies }: Denial): string => `NetworkPolicy ${shortList(policies.map(fullName))}`;

function deniedCause(denial: Denial, { from, to, port, protocol }: Traffic, stopped: Cause | undefined): Cause {
  const { side, pod, policies } = denial;
  const peer = side === 'ingress' ? from : to;
  const peerText = peer.pod ? `pod ${fullName(peer.pod)}` : peer.address;
  const way =
    side === 'ingress' ? `from ${peerText} to pod ${fullName(pod)}` : `from pod ${fullName(pod)} to ${peerText}`;
  const cause = objectCause(
    'policy.denied',
    policyNames(denial),
    `${policyNames(denial)} denies ${side} ${way} on port ${port}/${protocol}`,
    [
      ...policies.map((policy) => ({ source: `NetworkPolicy ${fullName(policy)}`, text: allowedText(policy, side) })),
      ...(peer.pod ? [{ source: `the labels of ${peerText}`, text: labelText(peer.pod.labels ?? {}) || 'none' }] : []),
      ...(stopped?.evidence.slice(0, 1) ?? []),
    ],
    {
      text: `This is intended, and no fault of a node. If the connection should be allowed, ask whoever owns the policies of the namespace ${pod.namespace} for an ${side} rule that covers it.`,
    },
  );
  return { ...cause, severity: 'info', node: pod.node, place: `pod ${fullName(pod)}` };
}

/** Starts to read what `withIntent` will want, and returns a way to judge one way of the connection. */
export function policyJudge(
  { directory }: ClusterView,
  origin: Origin,
  plan: Plan,
  servers: Promise<Map<string, Pod>>,
): (way: Way) => Promise<{ traffic: Traffic; denied: Denial[] }> {
  const client = origin.pod?.hostNetwork ? undefined : origin.pod;
  const namespaces = new Set([client, ...plan.endpoints.map(({ pod }) => pod)].flatMap((it) => it?.namespace ?? []));
  const reading = Promise.all([...namespaces].map(directory.policies)).then((all) => all.flat());
  reading.catch(() => undefined);

  return async ({ destination: { address, port = 0 }, source = origin.addresses[0] ?? '' }) => {
    const policies = await reading;
    const bare = { from: { address: source }, to: { address }, port, protocol: plan.protocol };
    if (policies.length === 0) return { traffic: bare, denied: [] };
    const server = (await servers).get(address);
    if (client && server && fullName(client) === fullName(server)) return { traffic: bare, denied: [] };

    const rules = policies.flatMap(({ ingress, egress }) => [...ingress, ...egress]);
    const wantsLabels = rules.some(({ peers }) => peers.some(({ namespaceSelector }) => namespaceSelector));
    const party = async (at: string, pod: Pod | undefined): Promise<Party> => ({
      address: at,
      pod,
      namespaceLabels: pod && wantsLabels ? await directory.namespaceLabels(pod.namespace) : undefined,
    });
    const [from, to] = await Promise.all([party(source, client), party(address, server)]);
    const leaving = { ...bare, from, to };
    // A masqueraded client is only an address to the server's policies, and a pod's own node may always call it.
    const arriving = client?.addresses.includes(source) ? leaving : { ...bare, to };
    const isOwnNode = !client && origin.node !== undefined && origin.node === server?.node;
    const egress = denials(policies, leaving).filter(({ side }) => side === 'egress');
    const ingress = isOwnNode ? [] : denials(policies, arriving).filter(({ side }) => side === 'ingress');
    return { traffic: egress.length > 0 ? leaving : arriving, denied: [...egress, ...ingress] };
  };
}

function judged(way: Way, traffic: Traffic, denied: Denial[], clear: boolean): { way: Way; note?: string } {
  const steps = (node: string | undefined): Step[] => way.hops.flatMap((hop) => (hop.node === node ? hop.steps : []));
  const stopped = way.cause?.kind === 'network-policy' ? way.cause : undefined;
  const queued = denied.find(({ pod }) => steps(pod.node).some(queuesForPolicy));
  const denial = queued ?? denied.find(({ pod }) => pod.node === stopped?.node) ?? denied[0];
  if (!denial) {
    const note =
      "No NetworkPolicy object denies it. Look at the pod network's own kinds of policy, and at its agent's log.";
    return { way, note: stopped && note };
  }
  const cause = deniedCause(denial, traffic, stopped);
  if (stopped ?? (queued && way.verdict !== 'fails')) return { way: { ...way, verdict: 'fails', cause } };
  if (way.verdict === 'fails') return { way, note: `${cause.summary}, too.` };

  const { node = 'its node' } = denial.pod;
  // A connection out of the cluster is never known to work, but its node's part may have been seen whole.
  const leaves = clear && !traffic.to.pod && way.hops.some(({ place, out }) => place === `node ${node}` && out);
  const wasSeen = way.verdict === 'works' || leaves;
  if (!wasSeen) {
    const note = `Whether ${node} enforces NetworkPolicy could not be seen.`;
    return { way: { ...way, cause }, note };
  }
  const hasEngine = steps(node).some(({ rule }) => rule && entersPolicyEngine(rule));
  const gap = hasEngine ? `the policy rules on ${node} let it through` : `nothing on ${node} enforces it`;
  return { way, note: `${cause.summary}, but ${gap}.` };
}

export async function withIntent(outcome: Outcome, judge: ReturnType<typeof policyJudge>): Promise<Outcome> {
  let results;
  try {
    results = await Promise.all(
      outcome.ways.map(async (way) => {
        const { traffic, denied } = await judge(way);
        return judged(way, traffic, denied, outcome.clear);
      }),
    );
  } catch (error) {
    // Rules show what a policy does. Only behind a queue, or for the policy's name, are the objects needed.
    const isQueued = outcome.ways.some(({ hops }) => hops.some(({ steps }) => steps.some(queuesForPolicy)));
    if (!isQueued && !outcome.causes.some(({ kind }) => kind === 'network-policy')) return outcome;
    const unseen = [...outcome.unseen, `the NetworkPolicy objects (${messageOf(error)})`];
    return { ...outcome, unseen, clear: false, verdict: outcome.verdict === 'works' ? 'unknown' : outcome.verdict };
  }
  const ways = results.map(({ way }) => way);
  const notes = [...new Set([...outcome.notes, ...results.flatMap(({ note }) => note ?? [])])];
  const named = ways.filter((way, index) => way !== outcome.ways[index]);
  if (named.length === 0) return { ...outcome, notes };
  const unnamed = ways.some(({ cause }) => cause?.kind === 'network-policy');
  const others = outcome.causes.filter(({ kind }) => unnamed || kind !== 'network-policy');
  const failsAnew = ways.some(({ verdict }, index) => verdict !== outcome.ways[index]?.verdict);
  return {
    ...outcome,
    ways,
    notes,
    clear: false,
    verdict: failsAnew ? verdictOf(ways) : outcome.verdict,
    causes: distinctCauses([...others, ...named.flatMap(({ cause }) => cause ?? [])]),
  };
}
