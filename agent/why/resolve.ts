// Turns the two typed ends into connections between addresses.
import { withPort } from '../../probes/address.ts';
import { BadInput } from '../../probes/errors.ts';
import { type Cause, objectCause } from './cause.ts';
import type { ClusterView } from './cluster-view.ts';
import { slicesOf } from './endpoints.ts';
import type { Destination, End } from './ends.ts';
import { findNode, findPod, findService, holderOf } from './lookup.ts';
import { fullName, type Node, type Pod, type Service, type ServicePort, serviceText } from './objects.ts';
import { choosePort, emptyPlan, type Origin, type Plan, type Question, reachable } from './plan.ts';
import { toService, withEndpoints } from './resolve-service.ts';

const podOrigin = (pod: Pod): Origin => ({
  label: `pod ${fullName(pod)}`,
  addresses: pod.addresses,
  node: pod.node,
  pod,
});
const nodeOrigin = ({ name, addresses }: Node): Origin => ({ label: `node ${name}`, addresses, node: name });

export async function originOf(view: ClusterView, end: End): Promise<Origin> {
  if (end.kind === 'node') return nodeOrigin(await findNode(view, end.name));
  if (end.kind !== 'ip')
    return podOrigin(await findPod(view, { namespace: end.namespace ?? view.namespace, name: end.name }));
  const { pod, node, certain } = await holderOf(view, end.address);
  const holder = pod ? podOrigin(pod) : node && nodeOrigin(node);
  return { label: end.address, ...holder, addresses: [end.address], maybePod: !certain };
}

export function notRunning({ kubectl }: ClusterView, pod: Pod): Cause {
  const look = kubectl.line('-n', pod.namespace, 'describe', 'pod', pod.name);
  const cause = objectCause(
    'pod.not-running',
    `pod ${fullName(pod)}`,
    `Pod ${fullName(pod)} has no network, because ${pod.unready ?? 'it has no address yet'}`,
    [],
    { text: `See why, with \`${look} | nodenet explain\`.` },
  );
  return { ...cause, node: pod.node };
}

async function toPod(question: Question, pod: Pod, wanted: Destination['port']): Promise<Plan> {
  const owner = `pod ${fullName(pod)}`;
  const named = typeof wanted === 'string' ? choosePort(owner, pod.ports, wanted, question.protocol) : undefined;
  const protocol = named?.protocol ?? question.protocol ?? 'tcp';
  const port = typeof wanted === 'number' ? wanted : named?.port?.port;
  if (port === undefined) throw new BadInput(`the port ${wanted ?? ''} of ${owner} is not for ${protocol}`);
  const plan = emptyPlan(`${owner}:${port}`, protocol);
  if (pod.idle) return { ...plan, cause: notRunning(question.view, pod) };
  const known = pod.addresses.length > 0 ? pod : await findNode(question.view, pod.node ?? '');
  const dials = (await reachable(question, known.addresses)).map((address) => ({ address, port, node: pod.node }));
  return { ...plan, dials, endpoints: dials.map((dial) => ({ ...dial, pod, state: 'ready' })) };
}

async function toNode(question: Question, node: Node, port: number, services: Promise<Service[]>): Promise<Plan> {
  const protocol = question.protocol ?? 'tcp';
  const dials = (await reachable(question, node.addresses)).map((address) => ({ address, port, node: node.name }));
  if (dials.length === 0) throw new BadInput(`no address of node ${node.name} is known: give IP:PORT`);
  const plan = { ...emptyPlan(`node ${node.name}:${port}`, protocol), dials };
  const isWanted = (it: ServicePort): boolean => it.nodePort === port && it.protocol === protocol;
  const service = (await services).find(({ ports }) => ports.some(isWanted));
  if (!service) return plan;
  const aimed: Plan = {
    ...plan,
    service: { object: service, port: service.ports.find(isWanted), way: 'outer' },
    notes: [`Port ${port} is a NodePort of ${serviceText(service)}.`],
  };
  return withEndpoints(question.view, aimed, slicesOf(question.view, service));
}

export async function planOf(question: Question, to: Destination): Promise<Plan> {
  const { view } = question;
  if (to.kind === 'pod' || to.kind === 'svc') {
    const wanted = { namespace: to.namespace ?? view.namespace, name: to.name };
    if (to.kind === 'pod') return toPod(question, await findPod(view, wanted), to.port);
    const slices = slicesOf(view, wanted);
    return toService(question, await findService(view, wanted), to.port, slices);
  }
  const port = Number(to.port);
  // Without the right to list them all, the nodes' rules still show where the connection goes.
  const services = view.directory.services({}).catch(() => []);
  if (to.kind === 'node') return toNode(question, await findNode(view, to.name), port, services);

  const { address } = to;
  const { pod, node } = await holderOf(view, address);
  if (pod) return toPod(question, { ...pod, addresses: [address] }, port);
  // Load balancers may share an address, and may use a node's own.
  const hasPort = ({ ports }: Service): boolean => ports.some((it) => it.port === port);
  const service = (await services).find(
    (it) => it.clusterIps.includes(address) || (it.outerIps.includes(address) && hasPort(it)),
  );
  if (service) return toService(question, service, port, slicesOf(view, service), address);
  if (node) return toNode(question, { ...node, addresses: [address] }, port, services);
  await reachable(question, [address]);
  const plan = emptyPlan(withPort(address, port), question.protocol ?? 'tcp');
  const origin = await question.origin;
  if (origin.node !== undefined) return { ...plan, dials: [{ address, port }] };
  // A node's rules may know the address as a load balancer's.
  const [entry] = view.atHand;
  if (entry === undefined) throw new BadInput(`no pod, Service or node has the address ${origin.label} or ${address}`);
  return { ...plan, dials: [{ address, port, node: entry }], notes: [`The client is taken to enter at ${entry}.`] };
}
