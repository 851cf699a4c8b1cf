import t from 'tap';
import { nonRoot } from '../../probes/image/non-root.ts';
import { judgeCases, lazyStore } from './node.ts';

const strict = { securityContext: { runAsNonRoot: true } };
const refused = (error, fix = 'runAsUser') => ({ severity: 'critical', impact: [error], remedy: { text: fix } });

t.test('refused by the kubelet', (t) =>
  judgeCases(t, nonRoot, {
    'a name': {
      image: { User: 'app' },
      pod: strict,
      finds: refused('image has non-numeric user (app)', 'runAsUser: 1000'),
    },
    'the name root': {
      image: { User: 'root' },
      pod: strict,
      finds: refused('non-numeric user (root)', 'runAsUser: 65534'),
    },
    'no USER': { container: strict, finds: refused('image will run as root') },
    'uid 0': { image: { User: '0:50' }, pod: strict, finds: refused('image will run as root') },
    'runAsUser 0': {
      pod: strict,
      container: { securityContext: { runAsUser: 0 } },
      finds: refused('breaks non-root policy'),
    },
    'on a store that cannot be read': {
      image: { User: 'app' },
      pod: strict,
      host: lazyStore,
      finds: refused('non-numeric'),
    },
  }),
);

t.test('look-alikes', (t) =>
  judgeCases(t, nonRoot, {
    'a name without runAsNonRoot': { image: { User: 'app' } },
    "the pod's runAsUser": { image: { User: 'app' }, container: strict, pod: { securityContext: { runAsUser: 1000 } } },
    'a uid with a named group': { image: { User: '1000:staff' }, pod: strict },
    'lifted by the container': { pod: strict, container: { securityContext: { runAsNonRoot: false } } },
    'a running container': { pod: strict, state: 'running' },
  }),
);

t.test('without the API server', (t) =>
  judgeCases(t, nonRoot, {
    'no credentials': { api: false, says: { skipped: 'no credentials' } },
    'no answer': { host: { apiPods: () => Promise.reject(new Error('no route')) }, says: { undecided: 'no route' } },
  }),
);
