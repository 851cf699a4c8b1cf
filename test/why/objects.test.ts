// How `why` reads the cluster's objects. The API server is a stand-in here; test/cluster/why.test.ts has the real one.
import t from 'tap';
import { endpointsOf } from '../../agent/why/endpoints.ts';
import { holderOf } from '../../agent/why/lookup.ts';
import { service } from '../../agent/why/schemas.ts';

const metadata = { name: 'db', namespace: 'shop' };
const pod = { ...metadata, addresses: ['10.244.1.5', 'fd00:244::5'], ports: [], unready: 'it is starting' };
const directory = {
  pods: async ({ address }) => (address === undefined || address === pod.addresses[0] ? [pod] : []),
  nodes: async () => [{ name: 'node', addresses: ['10.0.0.1', 'fd00::1'] }],
};
const refused = () => Promise.reject(new Error('forbidden'));

t.test('a pod is found by either address, and a refused list proves nothing', async (t) => {
  for (const address of pod.addresses) t.equal((await holderOf({ directory }, address)).pod, pod);
  t.match(await holderOf({ directory }, 'fd00:9::9'), { pod: undefined, certain: true });
  t.match(await holderOf({ directory: { ...directory, pods: refused } }, '10.244.1.5'), { certain: false });
});

t.test('the address of a load balancer that proxies reaches no node', async (t) => {
  const ingress = [{ ip: '192.0.2.1', ipMode: 'Proxy' }, { ip: '192.0.2.2', ipMode: 'VIP' }, { hostname: 'lb.test' }];
  t.same(service.parse({ metadata, spec: {}, status: { loadBalancer: { ingress } } }).outerIps, ['192.0.2.2']);
});

t.test('without EndpointSlices, a pod that is not ready serves only if the Service says so', async (t) => {
  for (const publishNotReadyAddresses of [true, false]) {
    const db = service.parse({ metadata, spec: { selector: { app: 'db' }, publishNotReadyAddresses } });
    const { serving } = await endpointsOf({ directory }, db, { port: 5432, protocol: 'tcp' }, '10.96.0.9', refused());
    t.equal(serving.length, publishNotReadyAddresses ? 1 : 0);
  }
});
