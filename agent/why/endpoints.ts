// Where a Service's port leads.
import { familyOf } from '../../probes/address.ts';
import { memoized } from '../../probes/memoized.ts';
import type { ClusterView } from './cluster-view.ts';
import { holderOf } from './lookup.ts';
import type { Endpoint, Named, Pod, Service, ServicePort } from './objects.ts';
import type { Plan } from './plan.ts';

/** Each endpoint that names no node costs a call of kubectl. */
const MAX_LOOKED_UP = 8;

export interface Endpoints {
  serving: Endpoint[];
  unready: Endpoint[];
  /** False when only a node's rules tell, which leave out the endpoints that it does not use. */
  complete: boolean;
}

/** Starts the call, which may turn out not to be needed. */
export function slicesOf({ directory }: ClusterView, service: Named): Promise<Endpoint[]> {
  const slices = directory.slices(service);
  slices.catch(() => undefined);
  return slices;
}

/** As the EndpointSlice controller would list the pod. */
function asEndpoints(pod: Pod, service: Service, wanted: ServicePort | undefined): Endpoint[] {
  const { name: portName, targetPort = wanted?.port ?? 0, protocol } = wanted ?? {};
  const named = pod.ports.find((it) => it.name === targetPort && it.protocol === protocol);
  const port = typeof targetPort === 'number' ? targetPort : named?.port;
  const state = pod.unready === undefined || service.servesUnready ? 'ready' : 'unready';
  return pod.idle || port === undefined
    ? []
    : pod.addresses.map((address) => ({ address, port, portName, node: pod.node, pod, state }));
}

/** An endpoint that someone listed by hand, as the API server does for itself, names neither its pod nor its node. */
async function placed(view: ClusterView, endpoint: Endpoint, index: number): Promise<Endpoint> {
  if (endpoint.node !== undefined || index >= MAX_LOOKED_UP) return endpoint;
  const { pod, node } = await holderOf(view, endpoint.address);
  return { ...endpoint, pod, node: pod?.node ?? node?.name };
}

/** Without `port`, as for a headless Service, every port counts. `address` is the one that is called. */
export async function endpointsOf(
  view: ClusterView,
  service: Service,
  port: ServicePort | undefined,
  address: string | undefined,
  slices: Promise<Endpoint[]>,
): Promise<Endpoints> {
  const { namespace, selector, clusterIps } = service;
  const listed = await slices.catch(async () => {
    const pods = selector && (await view.directory.pods({ namespace, labels: selector }));
    return pods?.flatMap((pod) => asEndpoints(pod, service, port));
  });
  if (!listed) {
    const serving = port && clusterIps[0] ? await view.directory.endpointsInRules(clusterIps[0], port) : [];
    return {
      serving: await Promise.all(serving.map((it, index) => placed(view, it, index))),
      unready: [],
      complete: false,
    };
  }
  const family = familyOf(address ?? listed[0]?.address ?? '');
  const own = listed.filter((it) => familyOf(it.address) === family && (!port || it.portName === port.name));
  const distinct = [...new Map(own.map((it) => [it.address, it])).values()];
  const inState = (wanted: Endpoint['state']): Endpoint[] => distinct.filter(({ state }) => state === wanted);
  const serving = inState('ready').length > 0 || !port ? inState('ready') : inState('ending');
  return {
    serving: await Promise.all(serving.map((it, index) => placed(view, it, index))),
    unready: inState('unready'),
    complete: true,
  };
}

/** The pods behind these endpoints that have a network of their own, by address. */
export async function serversOf({ directory }: ClusterView, { endpoints, service }: Plan): Promise<Map<string, Pod>> {
  const name = endpoints.length === 1 ? endpoints[0]?.pod?.name : undefined;
  const podsIn = memoized((namespace: string) => directory.pods({ namespace, name, labels: service?.object.selector }));
  const found = endpoints.map(async ({ address, pod: named }): Promise<[string, Pod][]> => {
    if (!named) return [];
    const pod = 'hostNetwork' in named ? named : (await podsIn(named.namespace)).find((it) => it.name === named.name);
    return pod && !pod.hostNetwork ? [[address, pod]] : [];
  });
  return new Map((await Promise.all(found)).flat());
}
