// What the agent may do on its node and to the API, and that it can be taken away again.
import { readFileSync } from 'node:fs';
import t from 'tap';
import { needsImage } from '../lab/cluster/agent-image.ts';
import { agentsOn, deployAgents, startClusterWithImage, troubles } from '../lab/cluster/agents.ts';
import { needsKubernetesTools } from '../lab/cluster/programs.ts';
import { rejectForwarding } from '../lab/incidents.ts';
import { eventually, nodenetCommand, projectRoot } from '../lab/namespace.ts';

const timeout = 1_200_000;
t.setTimeout(timeout);

const condition = (type, status) => ({ status: { conditions: [{ type, status }] } });
const event = (kind, name) => ({ metadata: { generateName: 'test-' }, involvedObject: { kind, name }, reason: 'Test' });
const statusOf = (node) => `/api/v1/nodes/${node}/status`;
const EVENTS = '/api/v1/namespaces/default/events';

// Sent with the token of node1's agent.
const requests = [
  ['its own condition', 200, 'PATCH', statusOf('node1'), condition('NodenetProblem', 'False')],
  ['an Event about its own Node', 201, 'POST', EVENTS, event('Node', 'node1')],
  [
    "the other Node's condition",
    /only about the Node/,
    'PATCH',
    statusOf('node2'),
    condition('NodenetProblem', 'True'),
  ],
  ["the other Node's readiness", /only about the Node/, 'PATCH', statusOf('node2'), condition('Ready', 'False')],
  ['an Event about the other Node', /only about the Node/, 'POST', EVENTS, event('Node', 'node2')],
  ['an Event about something else', /only about the Node/, 'POST', EVENTS, event('Namespace', 'node1')],
  ['its own readiness', /no condition but/, 'PATCH', statusOf('node1'), condition('Ready', 'False')],
  ...Object.entries({
    'a label': { metadata: { labels: { role: 'trusted' } } },
    'a finalizer': { metadata: { finalizers: ['lab.test/stay'] } },
    'an owner': { metadata: { ownerReferences: [{ apiVersion: 'v1', kind: 'Node', name: 'gone', uid: '1' }] } },
    'its capacity': { status: { capacity: { pods: '1' } } },
    'its addresses': { status: { addresses: null } },
    'its version': { status: { nodeInfo: { kubeletVersion: 'v0' } } },
  }).map(([what, body]) => [what, /nothing of a Node but/, 'PATCH', statusOf('node1'), body]),
  ['a taint', /cannot patch resource "nodes"/, 'PATCH', '/api/v1/nodes/node1', { spec: { unschedulable: true } }],
  ['Secrets', /cannot list resource "secrets"/, 'GET', '/api/v1/secrets'],
];

t.test('privileges', { skip: needsImage() || needsKubernetesTools('helm'), timeout }, async (t) => {
  const cluster = await startClusterWithImage(t);
  const { node1, node2, nodes, controlPlane } = cluster;
  const scenario = (title, run) => t.test(title, { timeout }, run);
  const agents = await deployAgents(cluster, 'manifests/unprivileged');
  const inAgent = async (node, ...command) =>
    agents.kubectl('exec', (await agents.pod(node)).metadata.name, '--', ...command);
  const conditions = async () => (await Promise.all(nodes.map(agents.condition))).filter(Boolean);
  const noAgents = () =>
    eventually(
      'the agents to go',
      async () => !(await node1.sh('ss -Hltn sport 20260')) && !(await node2.sh('ss -Hltn sport 20260')),
    );

  await scenario('the unprivileged agent is nobody, with three capabilities', async (t) => {
    const status = await inAgent(node1, 'cat', '/proc/1/status');
    t.match(status, /^Uid:(\t65534){4}\nGid:(\t65534){4}$/m);
    t.match(status, /^Groups:\s*$/m);
    const [dacReadSearch, netAdmin, netRaw] = [1 << 2, 1 << 12, 1 << 13];
    t.equal(parseInt(/^CapPrm:\t(.*)/m.exec(status)[1], 16), dacReadSearch | netAdmin | netRaw);
    t.match(status, /^NoNewPrivs:\t1\nSeccomp:\t2$/m);
  });

  for (const [node, iptables] of [
    [node1, 'iptables-legacy'],
    [node2, 'iptables-nft'],
  ]) {
    await scenario(
      `the unprivileged agent calls ${node.name} ok, and then finds a REJECT in ${iptables}`,
      async (t) => {
        t.same(troubles(await agents.nextReport(node)), []);
        const undo = await rejectForwarding(node, iptables);
        const found = { check: 'firewall.blocked-flow', evidence: [{ text: /icmp-host-prohibited/ }] };
        t.match(await agents.nextReport(node), { status: 'critical', findings: [found] });
        await agents.conditionWith(node, { status: 'True' });
        await undo();
        await agents.healthy(node);
      },
    );
  }

  await scenario("an agent's token writes its own Node's condition and Events, and nothing else", async (t) => {
    const token = await inAgent(node1, 'cat', '/var/run/secrets/kubernetes.io/serviceaccount/token');
    for (const [what, expected, method, path, body] of requests) {
      const type = method === 'PATCH' ? 'application/strategic-merge-patch+json' : 'application/json';
      const { stdout } = await controlPlane.exec([
        ...['curl', '-sS', '--cacert', '/run/pki/ca.crt', '-X', method, '-w', '%{http_code}'],
        ...['--oauth2-bearer', token, '-H', `Content-Type: ${type}`, ...(body ? ['-d', JSON.stringify(body)] : [])],
        `https://${controlPlane.ip}:6443${path}`,
      ]);
      const answer = { code: Number(stdout.slice(-3)), message: JSON.parse(stdout.slice(0, -3)).message };
      t.match(answer, typeof expected === 'number' ? { code: expected } : { code: 403, message: expected }, what);
    }
    t.notOk((await cluster.get('validatingadmissionpolicy', 'nodenet')).status.typeChecking.expressionWarnings);
  });

  await scenario('the uninstall in the manual leaves nothing behind', async (t) => {
    const manual = readFileSync(`${projectRoot}docs/deploying.md`, 'utf8');
    const blocks = manual.slice(manual.indexOf('## Uninstall')).match(/(?<=```sh\n)[^`]+/g);
    const withKubectl = blocks.find((block) => block.includes('kubectl patch'));
    await controlPlane.sh(/^kubectl delete .*/m.exec(blocks[0])[0]);
    t.equal((await conditions()).length, 2, 'the conditions outlive the agents');
    await controlPlane.sh(withKubectl);
    t.same(await conditions(), []);
    const kinds =
      'namespaces,clusterroles,clusterrolebindings,roles,rolebindings,validatingadmissionpolicies,validatingadmissionpolicybindings';
    t.notMatch(await cluster.kubectl(['get', kinds, '--all-namespaces', '--output=name']), 'nodenet');
    await noAgents();
  });

  const helm = (...args) => controlPlane.exec(['helm', '--namespace=nodenet', ...args]);
  const install = (values) => helm('upgrade', '--install', 'nodenet', 'manifests/chart', `--set=interval=2s,${values}`);
  const guarded = agentsOn(cluster, {
    scheme: 'https',
    curl: ['--cacert', '/run/pki/ca.crt', '--oauth2-bearer', 'sesame'],
  });

  await scenario('the chart serves over TLS to the holder of a token, and only observes when told to', async (t) => {
    await controlPlane.pki.issue(
      'agents',
      '/CN=nodenet',
      nodes.map(({ ip }) => `IP:${ip}`),
    );
    await cluster.kubectl(['apply', '--filename=manifests/base/namespace.yaml']);
    await agents.kubectl('create', 'secret', 'tls', 'tls', '--cert=/run/pki/agents.crt', '--key=/run/pki/agents.key');
    await agents.kubectl('create', 'secret', 'generic', 'token', '--from-literal=token=sesame');
    await install('privileged=false,observeOnly=true,tlsSecret=tls,tokenSecret=token');
    await guarded.rolledOut();

    const report = await guarded.nextReport(node1);
    t.same(troubles(report), []);
    t.ok(
      report.checks.some(({ id, status }) => id.startsWith('image.') && status === 'pass'),
      'it has the runtime',
    );
    await t.rejects(agentsOn(cluster, { scheme: 'https', curl: ['--insecure'] }).report(node1), /401/);
    const overview = (input, ...flags) =>
      controlPlane.start([...nodenetCommand, 'cluster', '--timeout=1m', ...flags], { input });
    t.match(await overview(''), { exitCode: 2, stdout: 'it wants a token: pass --token-file' });
    t.match(await overview('barley', '--token-file=-'), {
      exitCode: 2,
      stdout: /it refuses the token[^]*nodenet cluster node1 --token-file -$/,
    });
    await t.resolves(eventually('both to be ok', async () => !(await overview('sesame\n', '--token-file=-')).failed));
    await t.resolves(inAgent(node1, ...(await agents.pod(node1)).spec.containers[0].livenessProbe.exec.command));
    t.same(await conditions(), []);
    const rights = await cluster.kubectl(['auth', 'can-i', '--list', '--as=system:serviceaccount:nodenet:nodenet']);
    t.notMatch(rights, /^(nodes\/status|events) .*(create|patch)/m);
  });

  await scenario('the rollout ends beside nodes that run no DaemonSet, with a probe pod on the others', async (t) => {
    // Stand-ins: Node objects with the labels of Fargate and of a virtual kubelet, and no kubelet behind them.
    const labels = { fargate: { 'eks.amazonaws.com/compute-type': 'fargate' }, virtual: { type: 'virtual-kubelet' } };
    for (const [name, own] of Object.entries(labels)) {
      const node = {
        apiVersion: 'v1',
        kind: 'Node',
        metadata: { name, labels: { 'kubernetes.io/os': 'linux', ...own } },
      };
      await cluster.kubectl(['create', '--filename=-'], { input: JSON.stringify(node) });
    }
    await install('privileged=true,extraArgs={--observe-only}');
    await agents.rolledOut();
    const { items } = await cluster.get('daemonsets', '--namespace=nodenet');
    t.same(
      items.map(({ metadata, status }) => [metadata.name, status.desiredNumberScheduled]),
      [
        ['nodenet', 2],
        ['nodenet-probe', 2],
      ],
    );
    await cluster.kubectl(['delete', 'nodes', ...Object.keys(labels)]);
    t.match(await agents.kubectl('logs', (await agents.pod(node1)).metadata.name), '"observeOnly":true');
    const { status } = await agents.probePod(node1);
    t.match(status, { phase: 'Running', podIP: /^10\.244\./ });
  });

  await scenario('on a node whose / is a private mount, the agent starts without propagation', async (t) => {
    await node1.sh('mount --make-private /');
    await agents.kubectl('delete', 'pod', (await agents.pod(node1)).metadata.name);
    const refused = async () => /not a shared or slave mount/.test(JSON.stringify((await agents.pod(node1)).status));
    await t.resolves(eventually('the runtime to refuse the default', refused));
    await install('mountPropagation=None');
    await agents.rolledOut();
    await t.resolves(agents.healthy(node1));
    await node1.sh('mount --make-shared /');
  });

  await scenario('after helm uninstall, nodenet removes the conditions', async (t) => {
    await install('privileged=true');
    await Promise.all(nodes.map((node) => agents.conditionWith(node, { status: 'False' })));
    // On a busy machine, helm's own --wait sometimes gives up after a few seconds.
    await helm('uninstall', 'nodenet', '--cascade=foreground');
    await noAgents();
    // A pod stays listed for a moment after its agent has ended.
    await eventually(
      'the pods to go',
      async () => (await cluster.get('pods', '--namespace=nodenet')).items.length === 0,
    );
    await controlPlane.exec([...nodenetCommand, 'cluster', '--remove-conditions']);
    t.same(await conditions(), []);
  });
});
