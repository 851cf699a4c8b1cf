import { addressOf, isLoopback } from '../address.ts';
import type { Evidence } from '../finding.ts';
import { type Branch, describe, type Doubt, type Packet } from '../packet/trace/branch.ts';
import type { Model } from '../packet/model.ts';
import { routeTo } from '../packet/route/query.ts';
import { trace, traceReply } from '../packet/trace/trace.ts';
import { causeOf, type Ground } from './causes.ts';
import type { Failure, Flow, FlowCause, FlowResult } from './flow.ts';
import { isPolicyDecider, stoppedByPolicy } from './network-policy.ts';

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

/** One way in which a flow fails. */
export interface Stop extends Pick<Failure, 'flow' | 'leg' | 'error' | 'path'> {
  cause: FlowCause;
  branch: Branch;
  /** Conntrack knows the connection. */
  tracked: boolean;
}

export interface Outcome extends FlowResult {
  stops: Stop[];
  /** For each way that passes, the interfaces that it crosses. */
  crossings: (string | undefined)[][];
}

/** One way through the node, there and back. */
interface Way {
  request: Branch;
  /** The request's branch if that does not arrive or has no reply, else one of its reply's. */
  last: Branch;
  cause: FlowCause | undefined;
  doubts: Doubt[];
}

/**
 * Nothing on a node says where another machine's packets come in, so they are taken to come the way that they are
 * answered. Policy routing can answer for a pod, or for a second interface's address, by another link than the usual one.
 */
async function arrivalOf(model: Model, { network, links }: Ground, { from, to }: Flow): Promise<string | undefined> {
  const usual = links.find(({ name }) => name === from.device);
  if (!usual || usual.tunnel || network.pods.some(({ address }) => address === from.address)) return from.device;
  const { type, device } = await routeTo(model, { dst: from.address, src: to.address, in: to.device });
  const link = links.find(({ name, carrier, tunnel }) => name === device && carrier && !tunnel);
  const serves = to.device !== undefined || link?.addresses.some(({ cidr }) => addressOf(cidr) === to.address);
  return type === 'unicast' && link && serves ? link.name : usual.name;
}

async function packetOf(model: Model, ground: Ground, flow: Flow): Promise<Packet> {
  const { kind, from, to, protocol, port } = flow;
  // A tunnel sends from the address that it was given. Any other socket leaves the choice to the route.
  const chosen =
    from.device === undefined && kind !== 'tunnel' ? (await routeTo(model, { dst: to.address })).src : undefined;
  const interfaces = { in: await arrivalOf(model, ground, flow), inPort: from.bridgePort, outPort: to.bridgePort };
  return { src: chosen ?? from.address, dst: to.address, protocol, dport: port, ...interfaces };
}

async function waysOf(model: Model, ground: Ground, flow: Flow, request: Branch): Promise<Way[]> {
  const way = (last: Branch): Way => ({
    request,
    last,
    cause: last.verdict === 'unknown' ? undefined : causeOf(ground, flow, last === request ? 'request' : 'reply', last),
    doubts: [...request.doubts, ...last.doubts].filter(({ at }) => !isPolicyDecider(at)),
  });
  const there = way(request);
  // A tunnel's packets are never answered as such, and IPVS sends a Service's reply on a path of its own.
  const oneWay = flow.kind === 'tunnel' || flow.to.service === 'ipvs';
  if (request.verdict !== 'accept' || there.cause || oneWay) return [there];
  const pod =
    request.fate === 'left' ? ground.network.pods.find(({ address }) => address === request.packet.dst) : undefined;
  const { branches } = await traceReply(model, request, pod && { in: pod.device, inPort: pod.port });
  return branches.map(way);
}

function stopOf(flow: Flow, { request, last }: Way, cause: FlowCause): Stop {
  const steps = ({ steps }: Branch, prefix: string): Evidence[] =>
    steps.map(({ source, text, effect }) => ({
      source: prefix + source,
      text: effect ? `${text}  (${effect})` : text,
    }));
  const lost = last !== request;
  return {
    flow,
    cause,
    branch: last,
    tracked: request.connection !== undefined,
    leg: lost ? 'reply' : 'request',
    // The error for a reply or an outer packet goes to someone other than the caller.
    error: lost || flow.kind === 'tunnel' ? TIMEOUT : (errors[last.errno ?? ''] ?? TIMEOUT),
    path: [...steps(request, ''), ...(lost ? steps(last, 'reply: ') : [])],
  };
}

function doubtOf({ last, doubts }: Way): string {
  const [doubt] = doubts;
  const { source, text } = describe(doubt?.at ?? last.decidedBy);
  return `it depends on ${source} (${text})${doubt ? `: ${doubt.why}` : ''}`;
}

/** A rule that may or may not match is no cause, where another is certain to stop what it lets by. */
function decidedInDoubt({ last, doubts }: Way): boolean {
  const deciders = [
    describe(last.decidedBy).source,
    ...last.stack.map((rule) => describe({ kind: 'rule', rule }).source),
  ];
  return doubts.some(({ at }) => deciders.includes(describe(at).source));
}

/** Traces a flow there and back, by every endpoint that it may be given. */
export async function follow(model: Model, ground: Ground, flow: Flow): Promise<Outcome> {
  const { branches } = await trace(model, await packetOf(model, ground, flow));
  // A redirect that this pod's packets do not meet is not one of its flows.
  const meant =
    flow.kind === 'loopback'
      ? branches.filter(({ rewrites }) => rewrites.some(({ to }) => isLoopback(to.address)))
      : branches;
  const all = (await Promise.all(meant.map((request) => waysOf(model, ground, flow, request)))).flat();
  const ways = all.filter(({ last }) => !stoppedByPolicy(last));
  if (ways.length === 0) return { flow, status: all.length > 0 ? 'policy' : 'passes', stops: [], crossings: [] };

  const failing = ways.filter(({ cause }) => cause);
  const passing = ways.filter(({ cause, last }) => !cause && last.verdict === 'accept');
  const hopeless = failing.length === ways.length;
  const sure = failing.filter((way) => (hopeless ? !decidedInDoubt(way) : way.doubts.length === 0));
  const blamed = hopeless && sure.length === 0 ? failing : sure;
  const stops = blamed.flatMap((way) => (way.cause ? [stopOf(flow, way, way.cause)] : []));
  const crossings = passing.map(({ request }) => [request.sent.in, request.packet.out]);
  const open = hopeless ? undefined : ways.find((way) => !passing.includes(way) && !blamed.includes(way));
  const status = hopeless ? 'fails' : stops.length > 0 ? 'mixed' : open ? 'unknown' : 'passes';
  return { flow, status, unknown: open && doubtOf(open), stops, crossings };
}
