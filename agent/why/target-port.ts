// A port on which a pod does not listen is often the Service's mistake, and not the pod's.
import { isLoopback } from '../../probes/address.ts';
import { shortList } from '../../probes/text.ts';
import { type Cause, objectCause } from './cause.ts';
import type { ClusterView } from './cluster-view.ts';
import { type Endpoint, fullName, serviceText } from './objects.ts';
import type { Outcome } from './outcome.ts';
import type { Plan } from './plan.ts';
import { podOn } from './pod-space.ts';
import { retargeting } from './service-causes.ts';

/** The ports on which others can reach the pod. Missing when it does listen on this one, if only on loopback. */
async function otherPorts(view: ClusterView, endpoint: Endpoint, protocol: string): Promise<number[] | undefined> {
  const node = await view.nodes.reach(endpoint.node ?? '');
  if (node instanceof Error || !endpoint.pod) return undefined;
  const inside = (await podOn(node, endpoint.address))?.inside;
  if (!inside) return undefined;
  const listeners = (await inside.listeners()).filter((it) => it.protocol === protocol);
  if (listeners.some(({ port }) => port === endpoint.port)) return undefined;
  const open = listeners.filter(({ address }) => address === '*' || !isLoopback(address));
  return [...new Set(open.map(({ port }) => port))].sort((a, b) => a - b);
}

/** Blames the Service where none of its pods listens on the port, and all listen on another. */
export async function withTargetPort(view: ClusterView, plan: Plan, outcome: Outcome): Promise<Outcome> {
  const { object: service, port, way } = plan.service ?? {};
  const deaf = outcome.causes.filter(({ kind }) => kind === 'listener');
  const [first] = deaf;
  const endpoints = plan.endpoints.filter(({ address, port }) =>
    outcome.ways.some(
      ({ cause, destination: to }) => cause?.kind === 'listener' && to.address === address && to.port === port,
    ),
  );
  const [sample] = endpoints;
  if (!service || !port || !first || !sample?.pod || outcome.verdict !== 'fails') return outcome;
  const lists = await Promise.all(endpoints.map((it) => otherPorts(view, it, plan.protocol).catch(() => undefined)));
  const shared = (lists[0] ?? []).filter((number) => lists.every((list) => list?.includes(number)));
  // A port that the Service already serves under another name is not the one that was meant.
  const free = shared.filter((it) => way === 'headless' || !service.ports.some(({ targetPort }) => targetPort === it));
  const [only, second] = free;
  if (only === undefined) return outcome;

  const pods = endpoints.length === 1 ? `pod ${fullName(sample.pod)} listens` : 'its pods listen';
  const heard = `${pods} on ${shortList(shared.map(String))}`;
  const orElse = `If the app should listen on ${sample.port}, see its settings and its log.`;
  const blamed = objectCause(
    'service.target-port',
    serviceText(service),
    way === 'headless'
      ? `${serviceText(service)} is headless, so nothing translates port ${sample.port}, and ${heard}`
      : `${serviceText(service)} sends to targetPort ${sample.port}, where nothing listens: ${heard}`,
    first.evidence,
    way === 'headless'
      ? { text: `Point the client at the pods' own port. ${orElse}` }
      : {
          text: `Set its targetPort to ${second === undefined ? only : "the app's port"}, in its manifest too. ${orElse}`,
          ...(second === undefined && retargeting(view.kubectl, service, port, [port.targetPort ?? sample.port, only])),
        },
  );
  const cause: Cause = { ...blamed, node: first.node, place: first.place, direction: first.direction };
  return { ...outcome, causes: [cause, ...outcome.causes.filter((it) => !deaf.includes(it))] };
}
