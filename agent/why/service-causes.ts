// What a Service's own objects say against a connection.
import { distance } from 'fastest-levenshtein';
import type { Remedy } from '../../probes/finding.ts';
import { shortList } from '../../probes/text.ts';
import type { Kubectl } from '../cluster/kubectl.ts';
import { plural } from '../terminal.ts';
import { type Cause, objectCause } from './cause.ts';
import type { ClusterView } from './cluster-view.ts';
import { labelText } from './directory.ts';
import {
  type Endpoint,
  fullName,
  type Labels,
  type Pod,
  portText,
  type Service,
  type ServicePort,
  serviceText,
} from './objects.ts';

const MAX_PODS_SHOWN = 5;

/** A remedy's commands, which set a part of the Service's spec and can put it back. */
function patching(
  kubectl: Kubectl,
  { namespace, name }: Service,
  old: object,
  wanted: object,
): { commands: string[]; undo: string[] } {
  const line = (spec: object): string =>
    kubectl.line('-n', namespace, 'patch', 'service', name, '-p', JSON.stringify({ spec }));
  return { commands: [line(wanted)], undo: [line(old)] };
}

/** kubectl finds a port by its number alone, so there is no safe command where two protocols share that. */
export function retargeting(
  kubectl: Kubectl,
  service: Service,
  { port }: ServicePort,
  [old, wanted]: [old: number | string, wanted: number | string],
): Pick<Remedy, 'commands' | 'undo'> {
  if (!service.namespace || service.ports.filter((it) => it.port === port).length > 1) return {};
  return patching(kubectl, service, { ports: [{ port, targetPort: old }] }, { ports: [{ port, targetPort: wanted }] });
}

export function noSuchPort(service: Service, port: number | string | undefined, protocol: string): Cause {
  const ports = shortList(service.ports.map(portText), 10) || 'none';
  const twin = service.ports.find((it) => port === undefined || it.port === port || it.name === port);
  const behind = service.ports.find((it) => it.protocol === protocol && [it.targetPort, it.nodePort].includes(port));
  const role = behind?.targetPort === port ? 'the port of its pods' : 'its port on the nodes';
  const advice = twin
    ? `The port is there for ${twin.protocol}. If the client uses that, ask again with --proto ${twin.protocol}. Otherwise add a ${protocol} port to the Service.`
    : behind
      ? `${port ?? ''} is ${role}. Point the client at port ${behind.port} of the Service.`
      : `Point the client at one of its ports (${ports}), or add this one to the Service.`;
  return objectCause(
    'service.port',
    serviceText(service),
    `${serviceText(service)} has no ${port === undefined ? `${protocol} port` : `port ${port}/${protocol}`}`,
    [{ source: service.seenOn ? `its ports in the rules of ${service.seenOn}` : 'its ports', text: ports }],
    { text: advice },
  );
}

export function notExposed(service: Service): Cause {
  return objectCause(
    'service.type',
    serviceText(service),
    `${serviceText(service)} has only a ClusterIP, which serves clients inside the cluster`,
    [{ source: 'its ClusterIP', text: service.clusterIps.join(', ') }],
    { text: 'Give it the type NodePort or LoadBalancer, or put an Ingress or a Gateway in front of it.' },
  );
}

export function addressAsName(service: Service): Cause {
  return objectCause(
    'service.type',
    serviceText(service),
    `${serviceText(service)} has an IP address as its externalName, which the cluster DNS hands out as a name that does not exist`,
    [{ source: 'its externalName', text: service.externalName ?? '' }],
    { text: 'Use a DNS name there, or a Service without a selector whose EndpointSlice holds the address.' },
  );
}

function selectsNothing({ kubectl }: ClusterView, service: Service, selector: Labels, others: Pod[]): Cause {
  const keys = Object.keys(selector);
  const partOf = ({ labels = {} }: Pod): Labels =>
    Object.fromEntries(Object.entries(labels).filter(([key]) => keys.includes(key)));
  const gap = (pod: Pod): number =>
    keys.reduce((sum, key) => sum + distance(selector[key] ?? '', pod.labels?.[key] ?? ''), 0);
  const near = others.filter((pod) => Object.keys(partOf(pod)).length > 0).sort((a, b) => gap(a) - gap(b));
  const [nearest] = near;
  // Only a slip of the finger earns a command. Any other pod may belong to another app.
  const isSlip =
    nearest !== undefined &&
    gap(nearest) <= Math.min(2, Object.values(selector).join('').length / 3) &&
    Object.keys(partOf(nearest)).length === keys.length &&
    near.every((pod) => gap(pod) > gap(nearest) || labelText(partOf(pod)) === labelText(partOf(nearest)));
  return objectCause(
    'service.selector',
    serviceText(service),
    `The selector of ${serviceText(service)} matches no pod`,
    [
      { source: 'its selector', text: labelText(selector) },
      ...(nearest ? [{ source: `the nearest pod, ${nearest.name}`, text: labelText(nearest.labels ?? {}) }] : []),
    ],
    isSlip
      ? {
          text: `If it is meant for pods like ${nearest.name}, make it select ${labelText(partOf(nearest))}. Change its manifest too.`,
          ...patching(kubectl, service, { selector }, { selector: partOf(nearest) }),
        }
      : {
          text: `Start pods with these labels in the namespace ${service.namespace}, or correct the selector. A workload may be scaled to zero, or unable to create its pods.`,
        },
  );
}

function noneReady({ kubectl }: ClusterView, service: Service, pods: Pod[], sample: Pod): Cause {
  const { namespace, name, unready = '' } = sample;
  const cause = objectCause(
    'service.not-ready',
    serviceText(service),
    `${serviceText(service)} has no ready pod: ${name} is not ready, because ${unready}`,
    pods.slice(0, MAX_PODS_SHOWN).map((pod) => ({ source: `pod ${fullName(pod)}`, text: pod.unready ?? '' })),
    { text: `Make the pod ready. Its log and \`${kubectl.line('-n', namespace, 'describe', 'pod', name)}\` say more.` },
  );
  return { ...cause, unready: sample };
}

function noSuchName({ kubectl }: ClusterView, service: Service, port: ServicePort, pod: Pod): Cause {
  const [only, second] = pod.ports.filter(({ protocol }) => protocol === port.protocol);
  return objectCause(
    'service.target-port',
    serviceText(service),
    `The targetPort of ${serviceText(service)} is the name ${port.targetPort ?? ''}, and its pods have no ${port.protocol} port of that name`,
    [{ source: `the ports of pod ${fullName(pod)}`, text: pod.ports.map(portText).join(', ') || 'none' }],
    {
      text: "Set targetPort to the name or the number of the pods' port. Change the Service's manifest too.",
      ...(only &&
        !second &&
        retargeting(kubectl, service, port, [port.targetPort ?? port.port, only.name ?? only.port])),
    },
  );
}

/** Why a port of the Service has no endpoint to send to. */
export async function noEndpoints(view: ClusterView, service: Service, port: ServicePort): Promise<Cause> {
  const { namespace, selector } = service;
  const bare = (why: string, text: string): Cause =>
    objectCause('service.endpoints', serviceText(service), `${serviceText(service)} ${why}`, [], { text });
  if (!selector) {
    const slice = `an EndpointSlice with the label kubernetes.io/service-name=${service.name}, a ready address, and a port ${port.name ? `named ${port.name}` : 'with no name'}`;
    return bare('has no selector, and no ready endpoint was given to it', `Give it a selector, or ${slice}.`);
  }
  const pods = await view.directory.pods({ namespace, labels: selector });
  const sample = pods.find(({ idle }) => !idle) ?? pods[0];
  if (!sample) return selectsNothing(view, service, selector, await view.directory.pods({ namespace }));
  const ready = pods.filter(({ unready }) => unready === undefined);
  const [first] = ready;
  if (!first) return noneReady(view, service, pods, sample);
  const hasName = (pod: Pod): boolean =>
    pod.ports.some(({ name, protocol }) => name === port.targetPort && protocol === port.protocol);
  if (typeof port.targetPort === 'string' && !ready.some(hasName)) return noSuchName(view, service, port, first);
  return bare(
    `has ${plural(ready.length, 'ready pod')}, and no EndpointSlice lists any`,
    'If this lasts, see whether kube-controller-manager is running: it writes the EndpointSlices.',
  );
}

export function onlyElsewhere(
  { kubectl }: ClusterView,
  service: Service,
  field: 'internalTrafficPolicy' | 'externalTrafficPolicy',
  node: string,
  endpoints: Endpoint[],
): Cause {
  const nodes = shortList([...new Set(endpoints.flatMap((it) => it.node ?? []))]) || 'other nodes';
  const text =
    field === 'internalTrafficPolicy'
      ? `Run one of its pods on ${node}, or let it use the pods of every node:`
      : `This is how Local works: send clients to ${nodes}, as a load balancer's health check does. Or let it use the pods of every node, which then no longer see the client's address:`;
  const cause = objectCause(
    'service.traffic-policy',
    serviceText(service),
    `${serviceText(service)} has ${field}: Local, and no ready pod on ${node}`,
    [{ source: 'the nodes of its ready pods', text: nodes }],
    { text, ...patching(kubectl, service, { [field]: 'Local' }, { [field]: 'Cluster' }) },
  );
  return { ...cause, node };
}
