// Host methods that stand in for the API server, made from objects as it serves them.
import { apiEndpointSlice, apiNode, apiPod, apiService } from '../../probes/host/api/objects.ts';

export function standInApi(objects) {
  const all = (kind, schema, name) =>
    objects
      .filter((it) => it.kind === kind && (name === undefined || it.metadata.name === name))
      .map((it) => schema.parse(it));
  const missing = (what) => Promise.reject(new Error(`the stand-in has no ${what}`));
  return {
    apiNode: (name) => all('Node', apiNode, name)[0],
    apiNodePage: () => ({ nodes: all('Node', apiNode), complete: true }),
    apiPods: () => all('Pod', apiPod),
    apiServerService: () => all('Service', apiService, 'kubernetes')[0] ?? missing('kubernetes Service'),
    apiDnsService: () => all('Service', apiService, 'kube-dns')[0],
    apiEndpoints: (_namespace, name) => all('EndpointSlice', apiEndpointSlice, name),
  };
}

export const runningPod = (name, ip, ports = [], spec = {}, metadata = {}) => ({
  kind: 'Pod',
  metadata: { namespace: 'default', name, uid: name, ...metadata },
  spec: { containers: [{ name: 'main', ports }], ...spec },
  status: { phase: 'Running', podIPs: [{ ip }], containerStatuses: [{ name: 'main', state: { running: {} } }] },
});
