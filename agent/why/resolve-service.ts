// The addresses that a client of a Service calls, and where they lead.
import { isAddress } from '../../probes/address.ts';
import { BadInput } from '../../probes/errors.ts';
import { shortList } from '../../probes/text.ts';
import type { ClusterView } from './cluster-view.ts';
import { endpointsOf, slicesOf } from './endpoints.ts';
import type { Destination } from './ends.ts';
import { type Endpoint, type Node, type Service, type ServicePort, serviceText } from './objects.ts';
import { choosePort, type Dial, emptyPlan, type Plan, type Question, reachable } from './plan.ts';
import { addressAsName, noEndpoints, noSuchPort, notExposed } from './service-causes.ts';

/** From outside, a Service can be entered at any node. This many stand for them all. */
const MAX_ENTRIES = 4;

/** Fills in the endpoints of a plan that leads to a Service, or why it has none. */
export async function withEndpoints(view: ClusterView, plan: Plan, slices: Promise<Endpoint[]>): Promise<Plan> {
  const { object: service, port, way } = plan.service ?? {};
  if (!service || !port) return plan;
  const address = plan.dials[0]?.address ?? service.clusterIps[0];
  const { serving, unready, complete } = await endpointsOf(
    view,
    service,
    way === 'headless' ? undefined : port,
    address,
    slices,
  );
  if (serving.length === 0 && complete) return { ...plan, cause: await noEndpoints(view, service, port) };
  const resting = unready.map(({ pod, address }) => pod?.name ?? address);
  const note = `These endpoints are not ready, and get no connections: ${shortList(resting)}.`;
  return { ...plan, endpoints: serving, notes: [...plan.notes, ...(resting.length > 0 ? [note] : [])] };
}

/** A client outside calls a load balancer or a NodePort, and so enters at some node. */
async function fromOutside(question: Question, plan: Plan, service: Service, port: ServicePort): Promise<Plan> {
  const [outer] = await reachable(question, service.outerIps);
  if (outer === undefined && port.nodePort === undefined) {
    if (!service.seenOn) return { ...plan, dials: [], cause: notExposed(service) };
    throw new BadInput('from outside, name the node and the port at which the client enters: node/NAME:PORT');
  }
  const serves = ({ name }: Node): boolean => plan.endpoints.some(({ node }) => node === name);
  const all = await question.view.directory.nodes({});
  // A load balancer's health check leaves out the nodes that would drop the connection.
  const idle = outer !== undefined && service.localOutside ? [] : all.filter((node) => !serves(node));
  const entries = [...all.filter(serves).slice(0, MAX_ENTRIES - Math.min(1, idle.length)), ...idle].slice(
    0,
    MAX_ENTRIES,
  );
  const dials = entries.map(async ({ name: node, addresses }): Promise<Dial[]> => {
    if (outer !== undefined) return [{ address: outer, port: port.port, node }];
    return (await reachable(question, addresses)).map((address) => ({ address, port: port.nodePort ?? 0, node }));
  });
  return {
    ...plan,
    dials: (await Promise.all(dials)).flat(),
    service: { object: service, port, way: 'outer' },
    notes: [...plan.notes, `The client is taken to enter at ${entries.map(({ name }) => name).join(' or ')}.`],
    unseen: outer === undefined ? [] : [`whatever brings ${outer} to a node, such as a load balancer`],
  };
}

async function toAlias(
  question: Question,
  service: Service,
  alias: string,
  wanted: Destination['port'],
): Promise<Plan> {
  const label = `${serviceText(service)}${wanted === undefined ? '' : `:${wanted}`}`;
  const plan = emptyPlan(label, question.protocol ?? 'tcp');
  if (isAddress(alias)) return { ...plan, cause: addressAsName(service) };
  const note = `${serviceText(service)} is only a DNS alias of ${alias}.`;
  const [, name, namespace] = /^([^.]+)\.([^.]+)\.svc\./.exec(alias) ?? [];
  const [target] = name && namespace ? await question.view.directory.services({ namespace, name }) : [];
  if (!target || target.externalName !== undefined)
    return {
      ...plan,
      notes: [`${note} Look that name up, and ask again with IP:PORT.`],
      unseen: [`the address of ${alias}`],
    };
  const onward = await toService(question, target, wanted, slicesOf(question.view, target));
  return { ...onward, notes: [note, ...onward.notes] };
}

/** `address` is the one that was typed, if any. */
export async function toService(
  question: Question,
  service: Service,
  wanted: Destination['port'],
  slices: Promise<Endpoint[]>,
  address?: string,
): Promise<Plan> {
  const { view } = question;
  if (service.externalName !== undefined) return toAlias(question, service, service.externalName, wanted);
  const { port, protocol } = choosePort(serviceText(service), service.ports, wanted, question.protocol);
  const number = port?.port ?? (typeof wanted === 'number' ? wanted : undefined);
  const plan = emptyPlan(`${serviceText(service)}${number === undefined ? '' : `:${number}`}`, protocol);

  if (service.clusterIps.length === 0) {
    if (number === undefined)
      throw new BadInput(`${serviceText(service)} is headless, so give the port of its pods after a colon`);
    // The client gets the pods' own addresses from DNS, so any port will do and nothing translates it.
    const headless = { object: service, port: port ?? { port: number, protocol }, way: 'headless' } as const;
    const notes = [`${serviceText(service)} is headless: its name stands for the addresses of its ready pods.`];
    const found = await withEndpoints(view, { ...plan, service: headless, notes }, slices);
    const endpoints = found.endpoints.map((it) => ({ ...it, port: number }));
    return { ...found, endpoints, dials: endpoints };
  }

  const addresses = await reachable(question, address === undefined ? service.clusterIps : [address]);
  const dials = number === undefined ? [] : addresses.map((it) => ({ address: it, port: number }));
  const way = address !== undefined && service.outerIps.includes(address) ? 'outer' : 'ClusterIP';
  const aimed: Plan = { ...plan, dials, service: { object: service, port, way } };
  if (!port) return { ...aimed, cause: noSuchPort(service, wanted, protocol) };
  const found = await withEndpoints(view, aimed, slices);
  const { node, maybePod, label } = await question.origin;
  if (node !== undefined || found.cause) return found;
  const entering =
    address === undefined || way === 'outer'
      ? await fromOutside(question, found, service, port)
      : { ...found, dials: [], cause: notExposed(service) };
  if (entering.cause && maybePod)
    throw new BadInput(`the pods cannot be listed to tell whose address ${label} is: name the client as pod/NAME`);
  return entering;
}
