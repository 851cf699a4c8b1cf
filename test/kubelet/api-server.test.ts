import t from 'tap';
import { apiServer } from '../../probes/kubelet/api-server.ts';
import { judgeCases, link } from '../sysctl/verdict.ts';

const UNREACHABLE = 'the API server cannot be reached (https://10.96.0.1:443: no connection in 2 s)';

const cutOff = (server, listeners = []) => ({
  files: { '/etc/kubernetes/kubelet.conf': `clusters: [{name: a, cluster: {server: "https://${server}"}}]` },
  host: { apiNode: () => Promise.reject(new Error(UNREACHABLE)), links: [link('eth0', '10.0.0.5/24')], listeners },
});

// A rule that stops the way there is in the cluster's tests.
t.test('raises a finding only where the node shows why', (t) =>
  judgeCases(t, apiServer, [
    ['reachable', { host: { apiNode: { name: 'a' } } }, 'pass'],
    ['no credentials', {}, 'skipped'],
    ['down elsewhere', cutOff('10.0.0.1:6443'), `error: ${UNREACHABLE}`],
    ['behind a name', cutOff('api.example:6443'), `error: ${UNREACHABLE}`],
    ['its own API server is down', cutOff('10.0.0.5:6443'), 'critical'],
    ['its local load balancer is down', cutOff('localhost:6443'), 'critical'],
    [
      'its local load balancer listens',
      cutOff('127.0.0.1:6443', [{ protocol: 'tcp', port: 6443 }]),
      `error: ${UNREACHABLE}`,
    ],
  ]),
);
