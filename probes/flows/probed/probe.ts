import { familyOf, withPort } from '../../address.ts';
import { Absent } from '../../errors.ts';
import type { Facts } from '../../facts.ts';
import type { Evidence } from '../../finding.ts';
import type { Host } from '../../host/host.ts';
import type { Aim } from '../../host/net/probe.ts';
import type { End, Judgement } from '../flow.ts';
import { mayEnforcePolicy, type Origin } from './origins.ts';
import { traceBetween } from './trace.ts';

/** Enough to see a loss of 30% in all but one pass of 500. */
export const REPEATS = 30;
/** Enough to see again that nothing answers. */
export const FEW_REPEATS = 6;
const SLOW_SECONDS = 0.5;
const LEAST_LOST = 3;
/** Linux sends no more ICMP errors than this to one address in a short time. */
const ICMP_BURST = 7;

export interface Target extends Pick<End, 'address' | 'service'> {
  /** `the kubernetes Service`, `the probe pod on node2` */
  name: string;
  port: number;
  protocol: 'tcp' | 'udp';
  /** The other node in whose pod network it is. Calico's addresses do not tell that once their route is gone. */
  home?: string;
}

export interface Try {
  /** What happened, in a word or two. */
  outcome: string;
  answered: boolean;
  seconds: number;
}

/** `rejected`: the packets arrive, and a firewall answers as many as the kernel lets it. */
export type Health = 'works' | 'slow' | 'lossy' | 'rejected' | 'dead';

export interface Probe extends Target {
  from: Origin;
  health: Health;
  /** Those of the last round. A probe that NetworkPolicy would stop is not sent. */
  tries: Try[];
  /** What this node's model says, where that was needed and can be told. */
  traced?: Judgement | undefined;
  /** Why its failure proves nothing. */
  excuse?: string | undefined;
}

export interface Plan {
  /** How many to send at first. If each is answered in good time, that is all. */
  first: number;
  /** How many to send after that. These alone are judged, so that a hiccup is no finding. */
  repeats: number;
  /** Where the count of attempts starts, for a target that is probed twice in one pass. */
  after?: number;
  send(aim: Aim): Promise<Try>;
}

export const isPrompt = ({ answered, seconds }: Try): boolean => answered && seconds < SLOW_SECONDS;
export const arrives = ({ health }: Probe): boolean => health !== 'dead';
export const isRefusal = ({ tries }: Pick<Probe, 'tries'>): boolean =>
  tries.some(({ answered, outcome }) => answered && outcome === 'refused');

export function healthOf(protocol: Target['protocol'], tries: Try[]): Health {
  const [answered, prompt] = [tries.filter((it) => it.answered).length, tries.filter(isPrompt).length];
  if (answered === 0) return 'dead';
  if (tries.length >= REPEATS && answered <= ICMP_BURST && isRefusal({ tries })) return 'rejected';
  // A late answer beside prompt ones is that of a SYN which had to be sent again.
  const lost = tries.length - (protocol === 'tcp' && prompt > 0 ? prompt : answered);
  if (lost >= LEAST_LOST) return 'lossy';
  return answered - prompt >= Math.max(LEAST_LOST, tries.length / 4) ? 'slow' : 'works';
}

export function medianSeconds(tries: Try[]): number | undefined {
  const times = tries.filter(({ answered }) => answered).map(({ seconds }) => seconds);
  return times.sort((a, b) => a - b)[Math.floor(times.length / 2)];
}

export function sourceOf({ from, address }: Pick<Probe, 'from' | 'address'>): string | undefined {
  return from.kind === 'pod' ? from.addresses.find((own) => familyOf(own) === familyOf(address)) : undefined;
}

function excuseOf(from: Origin, traced: Judgement | undefined): string | undefined {
  if (traced?.status === 'policy') return 'NetworkPolicy stops it';
  const rule = traced?.failures.find(({ cause }) => cause.kind === 'rule' || cause.kind === 'policy')?.cause;
  // Many nodes may call only what they need, and pods' packets go another way.
  return rule && from.kind === 'node' ? `${rule.source} stops the node's own calls: ${rule.text}` : undefined;
}

async function sendRounds(from: Origin, { address, port }: Target, plan: Plan): Promise<Try[]> {
  const round = (count: number, start: number): Promise<Try[]> =>
    Promise.all(
      Array.from({ length: count }, (_, n) => plan.send({ address, port, netns: from.netns, attempt: start + n })),
    );
  const start = plan.after ?? 0;
  const first = await round(plan.first, start);
  if (first.every(isPrompt) || plan.repeats === 0) return first;
  // A server that is already drowning is spared the full count.
  const hopeless = first.length >= FEW_REPEATS && !first.some(({ answered }) => answered);
  return round(hopeless ? FEW_REPEATS : plan.repeats, start + plan.first);
}

/** Returns nothing where it cannot be sent: to a metadata address, from a pod that has just gone, or in an older snapshot. */
export async function probe(facts: Facts, from: Origin, target: Target, plan: Plan): Promise<Probe[]> {
  const trace = (): Promise<Judgement | undefined> => traceBetween(facts, sourceOf({ ...target, from }), target);
  // A probe that policy denies would only fill the cluster's audit log.
  let traced = from.kind === 'pod' && (await mayEnforcePolicy(facts)) ? await trace() : undefined;
  let tries: Try[] = [];
  try {
    if (traced?.status !== 'policy') tries = await sendRounds(from, target, plan);
  } catch (error) {
    if (error instanceof Absent) return [];
    throw error;
  }
  let health = healthOf(target.protocol, tries);
  if (health !== 'works' || (isRefusal({ tries }) && plan.first > 1)) traced ??= await trace();
  // A rule here that rejects sounds just like the far end.
  if (isRefusal({ tries }) && traced?.failures.some(({ error }) => error === 'connection refused')) {
    tries = tries.map((it) => ({ ...it, answered: false }));
    health = 'dead';
  }
  return [{ ...target, from, health, tries, traced, excuse: health === 'works' ? undefined : excuseOf(from, traced) }];
}

/** A TCP connection, for which a reset is an answer too: it shows that packets get there and back. */
export const knocking =
  (host: Host) =>
  async (aim: Aim): Promise<Try> => {
    const { outcome, error, seconds } = await host.knock({ ...aim, protocol: 'tcp' });
    return { outcome: error ?? outcome, answered: outcome === 'answered' || outcome === 'refused', seconds };
  };

export const originName = ({ kind }: Origin): string => (kind === 'pod' ? 'the probe pod' : 'the node');

export function probeEvidence({ from, name, address, port, protocol, tries, health, excuse }: Probe): Evidence {
  const words = tries.map((it) => (it.answered ? `answered${isPrompt(it) ? '' : ' late'}` : it.outcome));
  const counts = [...new Set(words)].sort().map((word) => `${words.filter((it) => it === word).length} ${word}`);
  const late = health === 'slow' ? medianSeconds(tries.filter((it) => !isPrompt(it))) : undefined;
  const notes = [late && `after about ${Math.round(late * 10) * 100} ms`, excuse && `no proof, since ${excuse}`];
  return {
    source: `${originName(from)} → ${name} at ${withPort(address, port)}/${protocol}`,
    text: [...counts, ...notes].filter(Boolean).join(', '),
  };
}
