import { addressOf, isLoopback } from '../address.ts';
import type { Model } from '../packet/model.ts';
import type { Packet } from '../packet/packet.ts';
import { routeTo } from '../packet/route/query.ts';
import { sameRule } from '../packet/rule.ts';
import { type Branch, type Decider, describe, type Doubt } from '../packet/trace/branch.ts';
import { trace, traceReply } from '../packet/trace/trace.ts';
import { causeOf } from './causes.ts';
import type { Failure, Flow, FlowCause, Judgement, Topology } from './flow.ts';
import { isPolicyDecider, stoppedByPolicy } from './network-policy.ts';
import { withOuterPacket } from './outer-packet.ts';

export const TIMEOUT = 'i/o timeout';

/** In Go's words, as the logs of most of a cluster have them. */
const errors: Record<string, string> = {
  ECONNREFUSED: 'connection refused',
  EHOSTUNREACH: 'no route to host',
  ENETUNREACH: 'network is unreachable',
  EACCES: 'permission denied',
  EPERM: 'operation not permitted',
  EINVAL: 'invalid argument',
  ENOPROTOOPT: 'protocol not available',
};

/** One branch of a request, with one branch of its reply. */
interface RoundTrip {
  request: Branch;
  /** This is a branch of the reply. If the request does not arrive or has no reply, it is the request. */
  last: Branch;
  cause: FlowCause | undefined;
  doubts: Doubt[];
}

/**
 * Nothing on a node says where another machine's packets come in, so they are taken to come the way that they are
 * answered. Policy routing can answer for a pod, or for a second interface's address, by another link than the usual one.
 */
async function arrivalOf(model: Model, { network }: Topology, { from, to }: Flow): Promise<string | undefined> {
  const links = await model.links();
  const usual = links.find(({ name }) => name === from.device);
  if (!usual || usual.tunnel || network.pods.some(({ address }) => address === from.address)) return from.device;
  const { type, device } = await routeTo(model, { dst: from.address, src: to.address, in: to.device });
  const link = links.find(({ name, carrier, tunnel }) => name === device && carrier && !tunnel);
  const serves = to.device !== undefined || link?.addresses.some(({ cidr }) => addressOf(cidr) === to.address);
  return type === 'unicast' && link && serves ? link.name : usual.name;
}

async function packetOf(model: Model, topology: Topology, flow: Flow): Promise<Packet> {
  const { kind, from, to, protocol, port } = flow;
  // A tunnel sends from the address that it was given. Any other socket leaves the choice to the route.
  const chosen =
    from.device === undefined && kind !== 'tunnel' ? (await routeTo(model, { dst: to.address })).src : undefined;
  const interfaces = { in: await arrivalOf(model, topology, flow), inPort: from.bridgePort, outPort: to.bridgePort };
  return { src: chosen ?? from.address, dst: to.address, protocol, dport: port, mark: flow.mark, ...interfaces };
}

const isOnFrames = (at: Decider): boolean =>
  (at.kind === 'rule' && at.rule.family === 'bridge') || (at.kind === 'policy' && at.chain.family === 'bridge');

/** Healthy nodes have `bridge` rules against forged MAC addresses, which are not known here. Only a certain drop counts. */
function withoutFrameDoubts(branches: Branch[]): Branch[] {
  const kept = branches.filter(
    ({ verdict, decidedBy, doubts }) => verdict === 'accept' || !isOnFrames(decidedBy) || doubts.length === 0,
  );
  if (kept.length === 0 || !branches.some(({ doubts }) => doubts.some(({ at }) => isOnFrames(at)))) return branches;
  return kept.map((branch) => ({ ...branch, doubts: branch.doubts.filter(({ at }) => !isOnFrames(at)) }));
}

const onward = (model: Model, topology: Topology, branches: Branch[]): Promise<Branch[]> =>
  Promise.all(withoutFrameDoubts(branches).map((branch) => withOuterPacket(model, topology, branch)));

async function roundTrips(model: Model, topology: Topology, flow: Flow, request: Branch): Promise<RoundTrip[]> {
  const links = await model.links();
  const trip = (last: Branch): RoundTrip => ({
    request,
    last,
    cause:
      last.verdict === 'unknown'
        ? undefined
        : causeOf(links, topology, flow, last === request ? 'request' : 'reply', last),
    doubts: [...request.doubts, ...last.doubts].filter(({ at }) => !isPolicyDecider(at)),
  });
  const there = trip(request);
  // A tunnel's packets are never answered as such.
  const oneWay = flow.kind === 'tunnel' || flow.to.service === 'opaque';
  if (request.verdict !== 'accept' || there.cause || oneWay) return [there];
  const pod =
    request.fate === 'left' ? topology.network.pods.find(({ address }) => address === request.packet.dst) : undefined;
  const { branches } = await traceReply(model, request, pod && { in: pod.device, inPort: pod.port });
  return (await onward(model, topology, branches)).map(trip);
}

function failureOf(flow: Flow, { request, last }: RoundTrip, cause: FlowCause, partial: boolean): Failure {
  const leg = last === request ? 'request' : 'reply';
  // The error for a reply or an outer packet goes to someone other than the caller.
  const error = leg === 'reply' || flow.kind === 'tunnel' ? TIMEOUT : (errors[last.errno ?? ''] ?? TIMEOUT);
  return { flow, cause, leg, error, partial, waiting: false, request, lost: last };
}

/** Returns whether the rule that stopped the packet, or a jump on the way to it, was only assumed to match. */
function decidedInDoubt({ last: { decidedBy, stack }, doubts }: RoundTrip): boolean {
  const rules = [...stack, ...(decidedBy.kind === 'rule' ? [decidedBy.rule] : [])];
  return doubts.some(({ at }) =>
    at.kind === 'rule' ? rules.some((rule) => sameRule(rule, at.rule)) : at.kind === decidedBy.kind,
  );
}

function doubtOf({ last, doubts }: RoundTrip): string {
  const [doubt] = doubts;
  const { source, text } = describe(doubt?.at ?? last.decidedBy);
  return `it depends on ${source} (${text})${doubt ? `: ${doubt.why}` : ''}`;
}

/** Traces a flow there and back, by every endpoint that it may be given. */
export async function follow(model: Model, topology: Topology, flow: Flow): Promise<Judgement> {
  const branches = await onward(model, topology, (await trace(model, await packetOf(model, topology, flow))).branches);
  // A redirect that this pod's packets do not meet is not one of its flows.
  const meant =
    flow.kind === 'loopback'
      ? branches.filter(({ rewrites }) => rewrites.some(({ to }) => isLoopback(to.address)))
      : branches;
  const all = (await Promise.all(meant.map((request) => roundTrips(model, topology, flow, request)))).flat();
  const trips = all.filter(({ last }) => !stoppedByPolicy(last));
  if (trips.length === 0) return { flow, status: all.length > 0 ? 'policy' : 'passes', failures: [], crossings: [] };

  const failing = trips.filter(({ cause }) => cause);
  const passing = trips.filter(({ cause, last }) => !cause && last.verdict === 'accept');
  const hopeless = failing.length === trips.length;
  // When every round trip fails, the blame goes to the rules that are certain to match, if there are any.
  const sure = failing.filter((trip) => (hopeless ? !decidedInDoubt(trip) : trip.doubts.length === 0));
  const blamed = hopeless && sure.length === 0 ? failing : sure;
  const failures = blamed.flatMap((trip) => (trip.cause ? [failureOf(flow, trip, trip.cause, !hopeless)] : []));
  const crossings = passing.map(({ request }) => [request.sent.in, request.packet.out]);
  const open = hopeless ? undefined : trips.find((trip) => !passing.includes(trip) && !blamed.includes(trip));
  const status = hopeless ? 'fails' : failures.length > 0 ? 'mixed' : open ? 'unknown' : 'passes';
  return { flow, status, unknown: open && doubtOf(open), failures, crossings };
}
