import { familyOf, toNumber } from '../../address.ts';
import type { Branch, Connection, Doubt, Packet, Trace } from './branch.ts';
import { type Flight, hasPorts, isTracked, packetOf, protocolNumber, type Tuple } from '../state.ts';
import { Journey, RoutedJourney } from './journey.ts';
import { RulesChanged } from '../limits.ts';
import type { Model } from '../model.ts';
import { assumedNetwork, liveNetwork } from '../route/network.ts';
import { routerOf } from '../route/router.ts';
import { entryOf } from '../rule.ts';
import { type Ending, stepsOf } from './open-branch.ts';
import { Walk } from './walk.ts';

export const EPHEMERAL_PORT = 49152;
const REREADS = 2;

/** What connect() gives when the reject's ICMP error or reset comes back. */
const errnoByReject: Record<string, string> = {
  'tcp-reset': 'ECONNREFUSED',
  'icmp-port-unreachable': 'ECONNREFUSED',
  'icmp-host-unreachable': 'EHOSTUNREACH',
  'icmp-host-prohibited': 'EHOSTUNREACH',
  'icmp-admin-prohibited': 'EHOSTUNREACH',
  'icmp-net-unreachable': 'ENETUNREACH',
  'icmp-net-prohibited': 'ENETUNREACH',
  'icmp-proto-unreachable': 'ENOPROTOOPT',
  'icmp6-port-unreachable': 'ECONNREFUSED',
  'icmp6-addr-unreachable': 'EHOSTUNREACH',
  'icmp6-no-route': 'ENETUNREACH',
  'icmp6-adm-prohibited': 'EACCES',
  'icmp6-policy-fail': 'EACCES',
  'icmp6-reject-route': 'EACCES',
};

function errnoOf({ verdict, errno, rejectWith = '', runner: { flight } }: Ending): string | undefined {
  if (verdict === 'accept' || verdict === 'unknown') return undefined;
  // The error for a refused reply goes to the replier, and whoever asked just waits.
  if (flight.reply) return 'ETIMEDOUT';
  // TCP sends its SYN again where other protocols are told of a drop on their way out.
  const told = flight.in === undefined && flight.protocol !== 6;
  return errno ?? (told ? 'EPERM' : (entryOf(errnoByReject, rejectWith) ?? 'ETIMEDOUT'));
}

function branchOf(ending: Ending, sent: Packet): Branch {
  const { runner, verdict, decidedBy, stack, base, fate } = ending;
  const { flight, route, assumptions } = runner;
  const { rewrites, ctMark: mark } = flight;
  return {
    ...{ verdict, decidedBy, stack, base, fate, route, sent, rewrites },
    errno: errnoOf(ending),
    packet: packetOf(flight),
    doubts: assumptions.map(({ at, why }) => ({ at, why })),
    steps: stepsOf(runner),
    connection: isTracked(flight) ? { original: sent, mark } : undefined,
  };
}

/** The doubt that changes the verdict, if one does. */
function decisiveDoubt({ endings, doubts }: Walk): Doubt | undefined {
  const lost = endings.find(({ verdict }) => verdict === 'unknown');
  if (lost) return lost.runner.assumptions.at(-1);
  if (doubts.length === 0 || new Set(endings.map(({ verdict }) => verdict)).size === 1) return undefined;

  // For each doubt, the verdicts of each outcome, and how many branches of each verdict met it at all.
  const met = new Map<object, { doubt: Doubt; outcomes: Map<number, Set<string>>; endings: Set<Ending> }>();
  for (const ending of endings) {
    for (const assumption of ending.runner.assumptions) {
      const entry = met.get(assumption.key) ?? {
        doubt: assumption,
        outcomes: new Map<number, Set<string>>(),
        endings: new Set(),
      };
      met.set(assumption.key, entry);
      entry.endings.add(ending);
      entry.outcomes.set(
        assumption.outcome,
        (entry.outcomes.get(assumption.outcome) ?? new Set<string>()).add(ending.verdict),
      );
    }
  }
  for (const { doubt, outcomes, endings: parted } of met.values()) {
    const anyway = endings.filter((ending) => !parted.has(ending)).map(({ verdict }) => verdict);
    const sides = [...outcomes.values(), ...(outcomes.size === 1 ? [[]] : [])];
    if (new Set(sides.map((verdicts) => [...new Set([...verdicts, ...anyway])].sort().join())).size > 1) return doubt;
  }
  // Branches that made the same random choices can differ only by a doubt.
  const byDraws = new Map(endings.map(({ runner, verdict }) => [runner.draws, verdict]));
  const odd = endings.find(({ runner, verdict }) => byDraws.get(runner.draws) !== verdict);
  return odd && (odd.runner.assumptions[0] ?? doubts[0]);
}

function conclude(walk: Walk, sent: Packet): Trace {
  const branches = walk.endings.map((ending) => branchOf(ending, sent));
  const doubt = decisiveDoubt(walk);
  // A failure tells the most, and of those the one that assumes the least.
  const boldness = walk.endings.map(({ verdict, runner }) => {
    const assumed = runner.assumptions.filter(({ outcome }) => outcome > 0).length;
    return (verdict === 'accept' ? 2 ** 20 : 0) + assumed;
  });
  const shown = branches[boldness.indexOf(Math.min(...boldness))];
  if (!shown) throw new Error('the tracer lost the packet');
  if (doubt) return { verdict: 'unknown', shown, doubt: { at: doubt.at, why: doubt.why }, branches };
  return {
    verdict: branches.every(({ verdict }) => verdict === shown.verdict) ? shown.verdict : 'mixed',
    shown,
    branches,
  };
}

function tupleFrom({ src, dst, protocol, sport = EPHEMERAL_PORT, dport }: Packet): Tuple {
  const ported = hasPorts(protocolNumber(protocol) ?? 0);
  return {
    src: toNumber(src),
    dst: toNumber(dst),
    sport: ported ? sport : undefined,
    dport: ported ? dport : undefined,
  };
}

function flightOf(packet: Packet): Flight {
  const family = familyOf(packet.dst);
  const protocol = protocolNumber(packet.protocol === 'icmp' && family === 'ipv6' ? 'icmpv6' : packet.protocol);
  if (protocol === undefined) throw new Error(`${packet.protocol} is not a protocol that nodenet knows`);
  if (familyOf(packet.src) !== family) throw new Error(`${packet.src} and ${packet.dst} are not of one family`);
  const original = tupleFrom(packet);
  // What arrives on loopback was sent by the node.
  const ports = { in: packet.in === 'lo' ? undefined : packet.in, inPort: packet.inPort, outPort: packet.outPort };
  return {
    ...original,
    ...ports,
    original,
    family,
    protocol,
    reply: false,
    mark: 0n,
    ctMark: 0n,
    state: 'unseen',
    rewrites: [],
  };
}

async function follow(model: Model, packet: Packet, flight: Flight, rereads = REREADS): Promise<Trace> {
  const { family } = flight;
  const [tables, router, links] = await Promise.all([
    model.tables(family),
    model.rulesOnly ? undefined : routerOf(model, family),
    model.links(),
  ]);
  const out = packet.in === 'lo' ? 'lo' : packet.out;
  const walk = new Walk(model, tables, router ? liveNetwork(router, links) : assumedNetwork(out));
  const journey = router ? new RoutedJourney(walk, model, router, links) : new Journey(walk, out);
  // Without links, a packet that leaves by the interface that it came in on is taken to cross a bridge.
  const bridged = !router && flight.in !== undefined && flight.in === out;
  const runner = { flight: bridged ? { ...flight, bridge: 'crossing' as const } : flight, assumptions: [], draws: '' };
  try {
    await (flight.in === undefined ? journey.send(runner) : journey.receive(runner));
  } catch (error) {
    if (!(error instanceof RulesChanged) || rereads === 0) throw error;
    return follow(await model.again(), packet, flight, rereads - 1);
  }
  return conclude(walk, packet);
}

/** Walks a connection's first packet through the node. Rejects when a part of the node cannot be read. */
export async function trace(model: Model, packet: Packet): Promise<Trace> {
  return follow(model, packet, flightOf(packet));
}

function asReply(flight: Flight, connection: Connection | undefined, request: Packet): Flight {
  if (!connection) return { ...flight, reply: true };
  const [original, translated] = [tupleFrom(connection.original), tupleFrom(request)];
  return { ...flight, reply: true, original, translated, ctMark: connection.mark };
}

/** Walks the reply to an accepted branch. It arrives where the branch left, unless `arrival` says otherwise. */
export async function traceReply(
  model: Model,
  branch: Branch,
  arrival?: { in: string; inPort?: string },
): Promise<Trace> {
  const { packet: request, fate, connection } = branch;
  const reply: Packet = {
    src: request.dst,
    dst: request.src,
    protocol: request.protocol,
    sport: request.dport,
    dport: request.sport,
    ...(fate === 'left' && (arrival ?? { in: request.out, inPort: request.outPort })),
    outPort: request.inPort,
  };
  return follow(model, reply, asReply(flightOf(reply), connection, request));
}
