// The runtime is a stand-in here, and the logs are really read. test/cluster/witness.test.ts has the real kube-proxy.
import t from 'tap';
import { apiPod } from '../../probes/host/api/objects.ts';
import { agentCrash } from '../../probes/witness/agent-crash.ts';
import { runCases } from '../lab/cases.ts';
import { judge, kubeletFiles } from '../lab/host.ts';

const NOW = Date.parse('2030-01-01T12:00:00Z');
const ERROR = 'Failed to create SubnetManager: operation not supported';
const criLines = (...lines) => lines.map((line) => `2030-01-01T11:59:00.1Z stderr F ${line}\n`).join('');
const LOG = criLines(
  'I0101 11:59:00.1 1 main.go:1] starting',
  `E0101 11:59:00.2 1 main.go:2] ${ERROR}`,
  'I0101 11:59:00.3 1 main.go:3] bye',
);
const crashed = (attempt, more) => ({ attempt, state: 'exited', exitCode: 1, ranMs: 300, age: 100 - attempt, ...more });

function judgeAgent(
  t,
  { name = 'kube-flannel-ds-x', runs = [crashed(1), crashed(2)], log = LOG, hostNetwork = true, uptime = 9000, api },
) {
  const runtime = {
    runtimeVersion: { name: 'containerd', version: '1' },
    sandboxes: [{ id: 's', name, namespace: 'net', uid: 'u', ready: true, createdAt: 0 }],
    sandboxNetwork: { hostNetwork, ips: [] },
    containers: runs.map((run) => ({
      id: run.attempt,
      sandboxId: 's',
      name: 'main',
      createdAt: NOW - run.age * 1000,
      ...run,
    })),
    containerDetails: (_, id) => runs.find(({ attempt }) => attempt === id),
  };
  const pod = { metadata: { name, namespace: 'net', uid: 'u' }, spec: { hostNetwork, containers: [{ name: 'main' }] } };
  const status = { containerStatuses: [{ name: 'main', ...api }] };
  return judge(t, agentCrash, {
    files: {
      ...kubeletFiles,
      ...(!api && { '/run/containerd/containerd.sock': '' }),
      ...(log !== null && { [`/var/log/pods/net_${name}_u/main/2.log`]: log }),
    },
    host: {
      clock: { now: NOW, bootedAt: NOW - uptime * 1000 },
      ...(api ? { apiPods: [apiPod.parse({ ...pod, status })] } : runtime),
    },
  });
}

const named = {
  finds: {
    severity: 'warning',
    subject: 'flanneld, container main',
    summary: `On this node flanneld keeps crashing: ${ERROR}`,
  },
};
const says = (text) => ({ finds: { evidence: [{}, { text }] } });

await t.test('witness.agent-crash', (t) =>
  runCases(t, judgeAgent, [
    ['by the runtime', {}, named],
    ['by the API server', { api: { restartCount: 2, state: { waiting: { reason: 'CrashLoopBackOff' } } } }, named],
    ['while the next run is young', { runs: [crashed(2), { attempt: 3, state: 'running', age: 2 }] }, named],
    ['a log with CR LF', { log: LOG.replaceAll('\n', '\r\n') }, named],
    ['a log with no last line end', { log: criLines(ERROR).trimEnd() }, named],
    ['a log in colour', { log: criLines(`\x1b[31m${ERROR}\x1b[0m`) }, named],
    ['a long log', { log: criLines('noise').repeat(9000) + LOG }, named],
    ["Docker's log", { log: `${JSON.stringify({ log: `${ERROR}\n`, stream: 'stderr' })}\n` }, named],
    [
      'a program that logs JSON',
      { log: criLines(JSON.stringify({ level: 'fatal', msg: ERROR, config: 'SECRET' })) },
      named,
    ],
    [
      'a secret in the error',
      { log: criLines('error: https://a:SECRET@etcd.test') },
      says('error: https://[hidden]@etcd.test'),
    ],
    ['no word of an error', { log: criLines('out of luck') }, says('out of luck')],
    ['no log', { log: null }, says('it could not be read')],
    [
      'inotify instances are used up',
      { name: 'kube-proxy-x', log: criLines('"command failed" err="failed complete: too many open files"') },
      {
        finds: {
          summary: /kube-proxy keeps crashing.*too many open files/,
          remedy: { text: /fs.inotify.max_user_instances/ },
        },
      },
    ],
    ['one crash', { runs: [crashed(0), { attempt: 1, state: 'running', age: 2 }] }, 'pass'],
    ['it has run well since', { runs: [crashed(2), { attempt: 3, state: 'running', age: 60 }] }, 'pass'],
    ['it ended after a long run', { runs: [crashed(2, { ranMs: 86_400_000 })] }, 'pass'],
    ['an init container that is done', { runs: [crashed(1), crashed(2, { exitCode: 0 })] }, 'pass'],
    ['an app', { name: 'shop-x' }, 'pass'],
    ['an app with a name like an agent', { name: 'flannel-shirts', hostNetwork: false }, 'pass'],
    ['the node has just booted', { uptime: 70 }, 'skipped'],
  ]),
);
