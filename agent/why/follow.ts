// Follows each address of a plan through the nodes, and lets the Service's objects explain what its rules do.
import { familyOf } from '../../probes/address.ts';
import type { NamedPod, PathNode, Source } from '../../probes/path/connection.ts';
import { explainConnection } from '../../probes/path/explain.ts';
import { plural } from '../terminal.ts';
import type { Cause } from './cause.ts';
import type { ClusterView } from './cluster-view.ts';
import { fullName, type Pod } from './objects.ts';
import { distinctCauses, merged, type Outcome, type Way } from './outcome.ts';
import type { Dial, Origin, Plan } from './plan.ts';
import { onlyElsewhere } from './service-causes.ts';

/** Each costs a kubectl, and a process on the node. */
const MAX_NODES = 24;

async function nodesOf(view: ClusterView, origin: Origin, plan: Plan): Promise<{ read: PathNode[]; unseen: string[] }> {
  const named = [origin, ...plan.dials, ...plan.endpoints].flatMap(({ node }) => node ?? []);
  const names = [...new Set([...named, ...(view.recorded ? view.atHand : [])])];
  const wanted = view.recorded ? names : names.slice(0, MAX_NODES);
  const reached = await Promise.all(wanted.map((name) => view.nodes.reach(name)));
  const left = names.length - wanted.length;
  return {
    read: reached.flatMap((node) => (node instanceof Error ? [] : [node])),
    unseen: [
      ...reached.flatMap((node, index) => (node instanceof Error ? [`node ${wanted[index]}: ${node.message}`] : [])),
      ...(left > 0 ? [`${plural(left, 'more node')} with endpoints: ask for one of their pods by name`] : []),
    ],
  };
}

export function sourceOf({ pod, node, addresses }: Origin, dial: Dial): Source {
  const address = addresses.find((it) => familyOf(it) === familyOf(dial.address)) ?? '';
  if (node === undefined) return { kind: 'outside', address, node: dial.node };
  return pod && !pod.hostNetwork ? { kind: 'pod', address, node, name: fullName(pod) } : { kind: 'node', node };
}

/** A Local traffic policy, where it leaves this node without an endpoint. */
function localCause(view: ClusterView, { service, endpoints }: Plan, node: string | undefined): Cause | undefined {
  if (!service || node === undefined || endpoints.some((it) => it.node === node)) return;
  const { object, way } = service;
  if (way === 'ClusterIP' && object.localInside)
    return onlyElsewhere(view, object, 'internalTrafficPolicy', node, endpoints);
  if (way === 'outer' && object.localOutside)
    return onlyElsewhere(view, object, 'externalTrafficPolicy', node, endpoints);
  return undefined;
}

async function followOne(
  view: ClusterView,
  { nodes, pods }: { nodes: PathNode[]; pods: NamedPod[] },
  origin: Origin,
  plan: Plan,
  dial: Dial,
): Promise<Outcome> {
  const from = sourceOf(origin, dial);
  const isClusterIp = plan.service?.way === 'ClusterIP';
  const entry = from.kind === 'outside' ? dial.node : undefined;
  const to = { address: dial.address, port: dial.port, service: isClusterIp };
  const seen = await explainConnection(nodes, { from, to, protocol: plan.protocol, pods });

  // Where nothing was traced, policies are still judged for each endpoint.
  const untraced = (plan.service && plan.service.way !== 'headless' ? plan.endpoints : [dial]).map(
    (destination): Way => ({ verdict: 'unknown', destination, hops: [] }),
  );
  const ways = (seen.attempts.length > 0 ? seen.attempts : untraced).map((way) => ({ ...way, entry }));
  const outcome: Outcome = { ...seen, ways, notes: [] };

  // kube-proxy exempts a node's own pods and programs from externalTrafficPolicy, so there only its rules can tell.
  const refusing = seen.causes.find(({ kind }) => kind === 'proxy')?.node;
  const isListed = plan.endpoints.length > 0 && plan.service?.object.seenOn === undefined;
  const firstNode = (isListed ? (isClusterIp ? origin.node : entry) : undefined) ?? refusing;
  const cause = plan.cause ?? localCause(view, plan, firstNode);
  if (!cause) return outcome;
  if (seen.verdict === 'works' || seen.verdict === 'mixed') {
    const note = `${cause.summary}. The node carries the connection all the same: see whether its kube-proxy is up to date.`;
    return { ...outcome, notes: [note] };
  }
  // What becomes of a packet that the Service does not take is of no interest. A fault of the client's own is.
  const clients = seen.causes.filter(({ pod }) => origin.pod && pod === fullName(origin.pod));
  const placed = { ...cause, node: cause.node ?? origin.node ?? dial.node };
  const lost: Way = { verdict: 'fails', destination: dial, hops: seen.hops, cause: placed, entry };
  return {
    ...outcome,
    verdict: 'fails',
    clear: false,
    causes: distinctCauses([placed, ...clients]),
    ways: [lost],
    unseen: [],
  };
}

/** A pod is not ready when the kubelet's probe cannot reach it, and that is a connection like any other. */
async function withReadiness(view: ClusterView, outcome: Outcome): Promise<Outcome> {
  const pod = outcome.causes.find(({ unready }) => unready)?.unready;
  const [address] = pod?.addresses ?? [];
  if (pod?.node === undefined || pod.probePort === undefined || address === undefined) return outcome;
  const node = await view.nodes.reach(pod.node);
  if (node instanceof Error) return outcome;
  const { verdict, causes } = await explainConnection([node], {
    from: { kind: 'node', node: node.name },
    to: { address, port: pod.probePort },
    protocol: 'tcp',
    pods: pod.hostNetwork ? [] : [{ address, name: fullName(pod), node: node.name }],
  });
  const note = `The kubelet's probe can reach ${pod.name}, so it is the app that does not answer as it should.`;
  const deeper = causes.map((cause) => ({
    ...cause,
    summary: `The readiness probe of ${pod.name} fails: ${cause.summary}`,
  }));
  return {
    ...outcome,
    causes: [...outcome.causes, ...deeper],
    notes: [...outcome.notes, ...(verdict === 'works' ? [note] : [])],
  };
}

export async function follow(
  view: ClusterView,
  origin: Origin,
  plan: Plan,
  servers: Promise<Map<string, Pod>>,
): Promise<Outcome> {
  const { cause, notes } = plan;
  if (plan.dials.length === 0) {
    const causes = cause ? [{ ...cause, node: cause.node ?? origin.node }] : [];
    return withReadiness(view, {
      ...merged([]),
      verdict: cause ? 'fails' : 'unknown',
      causes,
      notes,
      unseen: plan.unseen,
    });
  }
  const [{ read, unseen }, known] = await Promise.all([nodesOf(view, origin, plan), servers]);
  const pods = [...known].map(([address, pod]) => ({ address, name: fullName(pod), node: pod.node }));
  const outcome = merged(
    await Promise.all(plan.dials.map((dial) => followOne(view, { nodes: read, pods }, origin, plan, dial))),
  );
  // The trace names a node that it lacks, and the reason says more.
  const isTold = (phrase: string): boolean => unseen.some((it) => it.startsWith(`${phrase.split(',')[0]}:`));
  return withReadiness(view, {
    ...outcome,
    notes: [...notes, ...outcome.notes],
    unseen: [...unseen, ...outcome.unseen.filter((it) => !isTold(it)), ...plan.unseen],
  });
}
