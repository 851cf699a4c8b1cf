// The API server is a stand-in here. test/cluster/witness.test.ts has the real kubelet's words.
import t from 'tap';
import { apiEvent, apiPod } from '../../probes/host/api/objects.ts';
import { podStart } from '../../probes/witness/pod-start.ts';
import { runCases } from '../lab/cases.ts';
import { judge, kubeletFiles } from '../lab/host.ts';

const NOW = Date.parse('2030-01-01T12:00:00Z');
const ago = (seconds) => new Date(NOW - seconds * 1000).toISOString();
const waiting = (reason, message) => ({ state: { waiting: { reason, message } } });
const running = { state: { running: {} } };
const wrapped = (name, cause) =>
  `Failed to create pod sandbox: rpc error: code = Unknown desc = failed to setup network for sandbox "${name.length}${'ab'.repeat(32)}": ${cause}`;
const PROXY =
  'plugin type="calico" failed (add): error getting ClusterInformation: Get "https://[10.96.0.1]:443/apis": Service Unavailable';

function judgePods(t, { pods, uptime = 9000, host }) {
  const parsed = Object.entries(pods).map(([name, { age = 60, status = waiting('ContainerCreating'), metadata }]) =>
    apiPod.parse({
      metadata: { name, namespace: 'shop', uid: `uid-${name}`, creationTimestamp: ago(age), ...metadata },
      spec: { containers: [{ name: 'main', image: 'app' }] },
      status: { containerStatuses: [{ name: 'main', ...status }] },
    }),
  );
  function apiSandboxFailures(_, name) {
    const { event, eventAge = 5, eventUid = `uid-${name}` } = pods[name];
    const fields = { metadata: { name }, involvedObject: { uid: eventUid }, lastTimestamp: ago(eventAge) };
    return event ? [apiEvent.parse({ ...fields, message: wrapped(name, event) })] : [];
  }
  const clock = { now: NOW, bootedAt: NOW - uptime * 1000 };
  return judge(t, podStart, { files: kubeletFiles, host: { clock, apiPods: parsed, apiSandboxFailures, ...host } });
}

const perPod = (name) => ({
  event: `[shop/${name}/uid-${name}:net]: no room for veth${name.length}a1b2c3d at 10.1.0.${name.length}`,
});

await t.test('witness.pod-start', (t) =>
  runCases(t, judgePods, [
    [
      "the runtime's proxy takes the plugin's calls",
      { pods: { web: { event: PROXY } } },
      {
        finds: {
          severity: 'warning',
          summary: `The pod shop/web cannot get a sandbox: ${PROXY}`,
          remedy: { text: /NO_PROXY.*kubectl -n shop describe pod web/ },
          explainedBy: [{ check: 'cni.runtime-proxy' }],
        },
      },
    ],
    [
      'one unknown error on several pods is one critical',
      { pods: { a: perPod('a'), bb: perPod('bb'), old: { age: 900, status: running } } },
      { finds: { severity: 'critical', impact: ['shop/a, shop/bb cannot start'] } },
    ],
    ['the replicas of one workload', { pods: { 'web-0': perPod('web-0'), 'web-1': perPod('web-1') } }, 'warning'],
    [
      'a later pod got its sandbox',
      { pods: { a: perPod('a'), bb: perPod('bb'), new: { age: 9, status: running } } },
      'warning',
    ],
    [
      'a container is refused',
      { pods: { web: { status: waiting('CreateContainerError', 'user group "107" is specified without user') } } },
      {
        finds: {
          severity: 'warning',
          summary: /main of shop\/web.*"107" is specified without user/,
          remedy: { text: /runAsUser/ },
        },
      },
    ],
    [
      'a container fails to start, between two attempts',
      {
        pods: {
          web: {
            status: {
              ...waiting('CrashLoopBackOff'),
              lastState: { terminated: { reason: 'StartError', message: 'no cgroup' } },
            },
          },
        },
      },
      { finds: { evidence: [{ text: 'StartError: no cgroup' }] } },
    ],
    [
      'a missing Secret',
      { pods: { web: { status: waiting('CreateContainerConfigError', 'secret "db" not found') } } },
      'info',
    ],
    ['a pod that waits for a volume', { pods: { web: {} } }, 'pass'],
    ['an image that cannot be pulled', { pods: { web: { status: waiting('ErrImagePull', 'not found') } } }, 'pass'],
    [
      'an app that crashes',
      {
        pods: {
          web: {
            status: { ...waiting('CrashLoopBackOff'), lastState: { terminated: { reason: 'Error', message: 'boom' } } },
          },
        },
      },
      'pass',
    ],
    ['a later attempt worked', { pods: { web: { event: PROXY, status: running } } }, 'pass'],
    ['the event is about an earlier pod of that name', { pods: { web: { event: PROXY, eventUid: 'other' } } }, 'pass'],
    ['the event is old', { pods: { web: { event: PROXY, age: 4000, eventAge: 3000 } } }, 'pass'],
    ['the pod is being deleted', { pods: { web: { event: PROXY, metadata: { deletionTimestamp: ago(1) } } } }, 'pass'],
    ['the node has just booted', { pods: { web: { event: PROXY } }, uptime: 70 }, 'pass'],
    [
      'events may not be read',
      { pods: { web: {} }, host: { apiSandboxFailures: () => Promise.reject(new Error('403')) } },
      'error: cannot tell why a pod has no sandbox: 403',
    ],
    ['the API server is down', { pods: {}, host: { apiPods: () => Promise.reject(new Error('timeout')) } }, 'skipped'],
  ]),
);

await t.test('asks about a few pods only, and about none on a healthy node', async (t) => {
  const asked = [];
  const host = { apiSandboxFailures: (_, name) => asked.push(name) && [] };
  await judgePods(t, { pods: { web: { status: running }, starting: { age: 1 } }, host });
  t.same(asked, []);
  await judgePods(t, {
    pods: Object.fromEntries(Array.from({ length: 100 }, (_, n) => [`p${n}`, { age: 200 - n }])),
    host,
  });
  t.same(asked, ['p0', 'p1', 'p98', 'p99']);
});
