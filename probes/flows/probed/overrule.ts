import { defineFact, defineRememberedFact, type Facts } from '../../facts.ts';
import { type Failure, isOptional, type Judgement } from '../flow.ts';
import { TIMEOUT } from '../follow.ts';
import { judgedFlows } from '../judged.ts';
import { apiProbes } from './api.ts';
import { dnsProbes } from './dns.ts';
import { probePod } from './origins.ts';
import { peerProbes } from './peers.ts';
import { isRefusal, type Probe, sourceOf } from './probe.ts';
import { traceBetween } from './trace.ts';

/** The failures that the model foretells for a probe which in truth got through. */
async function foretold(facts: Facts, sent: Probe): Promise<Failure[]> {
  if (sent.health !== 'works') return [];
  const traced = sent.traced ?? (await traceBetween(facts, sourceOf(sent), sent));
  const failures = traced?.status === 'fails' ? traced.failures : [];
  // A refusal may be the rule's own, unless the rule is one that drops the request in silence.
  return isRefusal(sent) ? failures.filter(({ leg, error }) => leg === 'request' && error === TIMEOUT) : failures;
}

/** A probe through a tunnel shows that its outer packets pass, both to that peer and from it. */
async function passedTunnels(facts: Facts, failures: Failure[]): Promise<Failure[]> {
  const passed = ((await facts.ifKnown(peerProbes)) ?? []).filter(({ pods }) =>
    pods.some((it) => it.health === 'works' && (!isRefusal(it) || it.traced?.status === 'passes')),
  );
  const isPassed = ({ flow }: Failure): boolean =>
    passed.some(
      ({ peer, tunnel, route }) =>
        // A model that has no route for a probe that got through cannot tell which tunnel it took.
        (tunnel?.link.name === flow.tunnel || route?.device === undefined) &&
        [flow.from.address, flow.to.address].includes(peer.address),
    );
  // One rule can stop some peers and not others.
  return failures.filter(({ cause }) => failures.every((it) => it.cause.subject !== cause.subject || isPassed(it)));
}

const disproved = defineFact(async (_, facts): Promise<Set<string>> => {
  const failures = (await facts.get(judgedFlows)).judgements.flatMap((it) => (isOptional(it.flow) ? [] : it.failures));
  const failing = (...kinds: string[]): boolean => failures.some(({ flow }) => kinds.includes(flow.kind));
  // A probe that fails takes seconds, so only those are waited for that could tell.
  const hasPod = failures.length > 0 && (await facts.ifKnown(probePod)) !== undefined;
  const outer = failures.filter(({ flow }) => flow.tunnel !== undefined);
  const [api, dns, peers, tunnels] = await Promise.all([
    failing('node-api') || (hasPod && failing('pod-api')) ? facts.ifKnown(apiProbes) : undefined,
    hasPod && failing('dns') ? facts.ifKnown(dnsProbes) : undefined,
    hasPod && failing('to-remote-pod') ? facts.ifKnown(peerProbes) : undefined,
    outer.length > 0 ? passedTunnels(facts, outer) : [],
  ]);
  const probes = [
    ...(api?.service ?? []),
    ...(dns ?? []).map(({ main }) => main),
    ...(peers ?? []).flatMap(({ pods }) => pods),
  ];
  const wrong = [...(await Promise.all(probes.map((it) => foretold(facts, it)))).flat(), ...tunnels];
  // A cause that really stops another probe is real, whatever lets this one by.
  const real = probes.flatMap((it) => (it.health === 'dead' ? (it.traced?.failures ?? []) : []));
  const subjects = new Set(wrong.map(({ cause }) => cause.subject));
  for (const { cause } of real) subjects.delete(cause.subject);
  return subjects;
});

/** A pass that may send nothing goes by the last one that could. A new rule has a new subject, so it is not hidden. */
const lastDisproved = defineRememberedFact<Set<string>>(async (_, facts, previous) => {
  const now = await facts.get(disproved);
  return previous?.size && !(await facts.ifKnown(apiProbes)) ? previous : now;
});

/**
 * When a probe and the trace disagree, the probe is right: the model has missed something, such as a mark that eBPF sets.
 * A cause that a new connection was seen to pass is then believed for no flow.
 */
export async function overruledByProbes(facts: Facts, judgements: Judgement[]): Promise<Judgement[]> {
  const subjects = await facts.get(lastDisproved);
  return judgements.map((judgement) => {
    const failures = judgement.failures.filter(({ cause }) => !subjects.has(cause.subject));
    if (failures.length === judgement.failures.length) return judgement;
    return { ...judgement, failures, status: failures.length > 0 ? 'mixed' : 'passes' };
  });
}
