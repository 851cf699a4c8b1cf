import { withPort } from '../address.ts';
import { messageOf } from '../errors.ts';
import { stepEvidence } from '../flows/impact.ts';
import { obtain } from '../memoized.ts';
import type { Endpoint } from '../packet/packet.ts';
import { describe } from '../packet/trace/branch.ts';
import type { Attempt, Connection, Explanation, Hop, PathCause, PathNode } from './connection.ts';
import { podLabel, site } from './space.ts';
import { start } from './start.ts';
import { type Ending, enter } from './walk.ts';
import { type Fault, type NamedSite, newWay, type Place, placeName, unseeing, type Way } from './way.ts';

function destinationOf({ requests, connection }: Way): Endpoint {
  // A redirect inside a pod is not another endpoint.
  const last = requests.findLast(({ stop }) => !stop.pod)?.branch.packet;
  return { address: last?.dst ?? connection.to.address, port: last?.dport ?? connection.to.port };
}

/** Marks the hop at which the packet is lost, and adds it if the packet never got there. */
function hopsOf({ way: { hops, direction }, fault, at }: Ending): Hop[] {
  if (!fault || !at) return hops;
  const place = placeName(at);
  const index =
    fault.kind === 'mtu' ? hops.findIndex((it) => it.place === place && it.direction === direction) : hops.length - 1;
  const hop = hops[index];
  const [first = { source: place, text: fault.summary }] = fault.evidence;
  const isTold = hop?.steps.some(({ source }) => source === first.source);
  const steps = isTold && hop?.place === place ? [] : [{ stage: 'link', depth: 0, ...first } as const];
  if (hop?.place !== place) return [...hops, { place, node: at.node.name, direction, steps, failed: true }];
  return hops.with(index, { ...hop, steps: [...hop.steps, ...steps], failed: true });
}

async function causeOf(ending: Ending, { refine, ...found }: Fault, at: Place): Promise<PathCause> {
  const { connection, direction } = ending.way;
  const { from, to, protocol } = connection;
  const caller =
    from.kind === 'pod'
      ? `pod ${from.name ?? from.address}`
      : from.kind === 'node'
        ? `node ${from.node}`
        : from.address;
  // The cause stands without its remedy, and the node's own report says what could not be read.
  const refined = await refine?.().catch(() => undefined);
  return {
    ...{ ...found, ...refined, direction, node: at.node.name, place: placeName(at), pod: at.pod && podLabel(at.pod) },
    severity: found.kind === 'network-policy' ? 'info' : 'critical',
    destination: destinationOf(ending.way),
    impact: [
      `${caller} → ${withPort(to.address, to.port)}/${protocol} fails${direction === 'reply' ? ' (the reply is lost)' : ''}`,
    ],
    path: hopsOf(ending).flatMap(({ place, steps }) => steps.map((step) => stepEvidence(step, `${place}: `))),
  };
}

/** The endings that tell how one endpoint fares. A fault that rests on a doubt counts only if all else fails too. */
function telling(endings: Ending[], hopeless: boolean): Ending[] {
  const [surest] = endings.filter(({ fault }) => fault).sort((a, b) => a.way.doubts.length - b.way.doubts.length);
  const others = endings.filter(({ fault }) => !fault).sort((a, b) => Number(a.clear ?? 0) - Number(b.clear ?? 0));
  if (!surest) return others.slice(0, 1);
  const isSure = hopeless || surest.way.doubts.length === 0 || (others.length === 0 && endings.length > 1);
  return isSure ? [surest, ...others.slice(0, 1)] : [{ way: surest.way }];
}

function doubtsOf({ way, fault, clear }: Ending): string[] {
  return (fault || clear ? [] : way.doubts.slice(0, 1)).map(({ at, why }) => {
    const { source, text } = describe(at);
    return `the outcome of ${source} (${text}), because ${why}`;
  });
}

async function endingsOf(given: PathNode[], connection: Connection): Promise<Ending[]> {
  const read = await Promise.allSettled(given.map(({ facts }) => facts.get(site)));
  const nodes = given.flatMap(({ name }, index): NamedSite[] =>
    read[index]?.status === 'fulfilled' ? [{ ...read[index].value, name }] : [],
  );
  const unseen = given.flatMap(({ name }, index) =>
    read[index]?.status === 'rejected' ? [`node ${name}: ${messageOf(read[index].reason)}`] : [],
  );
  const way = { ...newWay(nodes, connection), unseen };
  try {
    const first = await start(way);
    return 'into' in first ? await enter(first.way, first.into, first.packet) : [first];
  } catch (error) {
    return [{ way: unseeing(way, `the source: ${messageOf(error)}`) }];
  }
}

/** Follows a connection there and back through the nodes at hand. What is beyond them, or unreadable, is `unseen`. */
export async function explainConnection(nodes: PathNode[], connection: Connection): Promise<Explanation> {
  const byEndpoint = new Map<string, Ending[]>();
  for (const ending of await endingsOf(nodes, connection))
    obtain(byEndpoint, JSON.stringify(destinationOf(ending.way)), () => []).push(ending);
  const groups = [...byEndpoint.values()];
  const hopeless = groups.flat().every(({ fault }) => fault);
  const endings = groups.flatMap((group) => telling(group, hopeless));

  const causes = new Map<string, Promise<PathCause>>();
  const attempts = await Promise.all(
    endings.map(async (ending): Promise<Attempt> => {
      const { way, fault, at, clear } = ending;
      const key = `${at ? placeName(at) : ''} ${fault?.kind ?? ''} ${fault?.subject ?? ''}`;
      const destination = destinationOf(way);
      const cause = fault && at && { ...(await obtain(causes, key, () => causeOf(ending, fault, at))), destination };
      const source = way.requests.at(-1)?.branch.packet.src ?? connection.from.address ?? '';
      const verdict = fault ? 'fails' : clear && !way.blind ? 'works' : 'unknown';
      return { verdict, destination, source, hops: hopsOf(ending), cause };
    }),
  );
  const count = (verdict: Attempt['verdict']): number => attempts.filter((it) => it.verdict === verdict).length;
  const all = await Promise.all(causes.values());
  const shown = ['fails', 'unknown', 'works'].flatMap((verdict) => attempts.filter((it) => it.verdict === verdict));
  return {
    verdict: count('fails') === 0 ? (count('unknown') > 0 ? 'unknown' : 'works') : hopeless ? 'fails' : 'mixed',
    causes: [...new Map(all.map((it) => [`${it.place} ${it.kind} ${it.subject}`, it])).values()],
    hops: shown[0]?.hops ?? [],
    unseen: [...new Set(endings.flatMap((it) => [...doubtsOf(it), ...it.way.unseen]))],
    clear: endings.every(({ clear }) => clear),
    attempts,
  };
}
