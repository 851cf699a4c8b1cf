import { bitsOf, type Family, familyOf } from '../address.ts';
import type { Link } from '../host/net/links.ts';
import type { Route } from '../host/net/routing.ts';
import { memoized } from '../memoized.ts';
import type { LocalPod } from '../node/pods/network.ts';
import type { Model } from '../packet/model.ts';

function routeOf({ address, device }: LocalPod): Route {
  const dst = `${address}/${bitsOf(familyOf(address))}`;
  return {
    type: 'unicast',
    dst,
    table: 'main',
    protocol: 'boot',
    scope: 'link',
    metric: 0,
    hops: [{ device, flags: [] }],
  };
}

/** The node as it will be once the CNI plugin has given each assumed pod its link and its route. */
export async function withAssumedPods(model: Model, pods: LocalPod[]): Promise<Model> {
  const assumed = pods.filter(({ observed }) => !observed);
  if (assumed.length === 0) return model;
  const links = await model.links();
  const missing = [...new Set(assumed.map(({ device }) => device))].filter(
    (name) => !links.some((it) => it.name === name),
  );
  const added = missing.map((name): Link => ({ name, index: 0, up: true, carrier: true, mtu: 1500, addresses: [] }));
  const routes = async (family: Family): Promise<Route[]> => [
    ...assumed.filter(({ address }) => familyOf(address) === family).map(routeOf),
    ...(await model.routes(family)),
  ];
  // A new link takes its settings from `default`.
  const inherited = (path: string): string => missing.reduce((it, name) => it.replace(`/${name}/`, '/default/'), path);
  return {
    ...model,
    links: () => Promise.resolve([...links, ...added]),
    routes: memoized(routes),
    sysctl: (path) => model.sysctl(inherited(path)),
  };
}
