import { readdirSync, readFileSync } from 'node:fs';
import { execa } from 'execa';
import t from 'tap';
import { parse, parseAllDocuments } from 'yaml';
import { readConfigFile } from '../../agent/config-file.ts';
import { flagValues, variableOf } from '../../agent/flags.ts';
import { agentImage } from '../lab/cluster/agent-image.ts';
import { kubernetesBin, needsKubernetesTools } from '../lab/cluster/programs.ts';
import { scratch, writeTree } from '../lab/host.ts';
import { projectRoot } from '../lab/namespace.ts';

t.setTimeout(240_000);
const options = { skip: needsKubernetesTools('helm', 'kubectl'), timeout: 240_000 };

const read = (path) => readFileSync(`${projectRoot}${path}`, 'utf8');
const run = (program, args, input) => execa(`${kubernetesBin}/${program}`, args, { cwd: projectRoot, input });
const objects = ({ stdout }) => parseAllDocuments(stdout).map((document) => document.toJS());
const one = (all, kind) => all.find((object) => object.kind === kind);
const render = async (values, ...flags) =>
  objects(
    await run(
      'helm',
      ['template', 'nodenet', 'manifests/chart', '-n', 'nodenet', '-f', '-', ...flags],
      JSON.stringify(values),
    ),
  );
const kustomize = async (folder) => objects(await run('kubectl', ['kustomize', folder]));
const byName = (all) =>
  Object.fromEntries(all.map((it) => [`${it.kind} ${it.metadata.namespace}/${it.metadata.name}`, it]));

t.test('the plain manifests are what manifests/render.sh writes', options, async (t) => {
  const fresh = scratch(t);
  await execa(`${projectRoot}manifests/render.sh`, [fresh]);
  for (const file of readdirSync(fresh, { recursive: true }).filter((name) => name.endsWith('.yaml'))) {
    t.equal(read(`manifests/${file}`), readFileSync(`${fresh}/${file}`, 'utf8'), file);
  }
});

t.test('each kustomization holds all that the chart would install', options, async (t) => {
  const namespace = parse(read('manifests/base/namespace.yaml'));
  const variants = [
    [['manifests'], {}],
    [['manifests/unprivileged'], { privileged: false, runtimeSocket: false }],
    [['manifests', 'manifests/monitoring'], { podMonitor: { enabled: true }, prometheusRule: { enabled: true } }],
  ];
  for (const [folders, values] of variants) {
    const plain = (await Promise.all(folders.map(kustomize))).flat();
    t.strictSame(byName(plain), byName([namespace, ...(await render(values))]), folders.join(' and '));
  }
});

t.test('the chart has the version of the package, and passes helm lint', options, async (t) => {
  const { version } = JSON.parse(read('package.json'));
  t.has(parse(read('manifests/chart/Chart.yaml')), { version, appVersion: version });
  t.equal(one(await render({}), 'DaemonSet').spec.template.spec.containers[0].image, agentImage);
  await t.resolves(run('helm', ['lint', '--strict', '--kube-version=1.34.0', 'manifests/chart']));
});

t.test('with every option set', options, async (t) => {
  const digest = `sha256:${'a'.repeat(64)}`;
  const config = {
    silences: [{ check: 'firewall.blocked-flow', reason: 'on purpose: see "the wiki"', expires: '2030-01-31' }],
    flows: [{ to: '192.0.2.5', port: 5432 }],
  };
  const all = await render({
    ...{ privileged: false, runtimeSocket: false, observeOnly: true, tokenSecret: 'token', tlsSecret: 'tls' },
    ...{ image: { repository: 'registry.example/nodenet', digest }, imagePullSecrets: [{ name: 'pull' }] },
    ...{ port: 9999, apiServer: 'https://192.0.2.1:6443', podLabels: { team: 'net' }, config },
    ...{ extraArgs: ['--only', 'dns,a: "b"'], extraEnv: [{ name: 'NODENET_ONLY', value: 'dns' }] },
    mountPropagation: 'None',
    podMonitor: { enabled: true, labels: { release: 'prometheus' }, tlsConfig: { serverName: 'nodenet' } },
    prometheusRule: { enabled: true },
    dashboard: { enabled: true },
  });
  const pod = one(all, 'DaemonSet').spec.template;
  const [container] = pod.spec.containers;
  const variables = Object.keys(flagValues.shape).map(variableOf);
  const unknown = container.env.filter(({ name }) => !variables.includes(name));
  t.same(unknown, [], 'every variable is a flag of the agent');
  t.has(pod, { metadata: { labels: { team: 'net' } }, spec: { imagePullSecrets: [{ name: 'pull' }] } });
  t.has(container, { image: `registry.example/nodenet@${digest}`, ports: [{ name: 'https', containerPort: 9999 }] });

  const files = Object.assign({}, ...all.filter(({ kind }) => kind === 'ConfigMap').map(({ data }) => data));
  const parsed = await readConfigFile(`${writeTree(scratch(t), files)}/config.yaml`);
  t.has(
    parsed,
    { silences: [{ reason: config.silences[0].reason }], flows: config.flows },
    'the agent takes the config',
  );
  t.same(
    JSON.parse(files['nodenet.json']),
    JSON.parse(read('manifests/chart/files/dashboard.json').replaceAll('http://', 'https://')),
  );

  const monitor = one(all, 'PodMonitor');
  t.has(pod.metadata.labels, { ...monitor.spec.selector.matchLabels, [monitor.spec.jobLabel]: 'nodenet' });
  t.equal(monitor.metadata.labels.release, 'prometheus');
  t.has(monitor.spec.podMetricsEndpoints, [
    {
      port: 'https',
      scheme: 'https',
      authorization: { credentials: { name: 'token' } },
      tlsConfig: { serverName: 'nodenet' },
    },
  ]);
  t.match(one(all, 'PrometheusRule').spec.groups[0].rules[0].annotations.runbook_url, /^https:/);
  t.same(
    new Set(all.flatMap(({ rules = [] }) => rules.flatMap(({ verbs }) => verbs))),
    new Set(['get', 'list', 'use']),
  );
  t.same(container.args, ['serve', '--only', 'dns,a: "b"']);
  t.same(container.env.at(-1), { name: 'NODENET_ONLY', value: 'dns' });
  t.has(container.volumeMounts[0], { mountPath: '/host', mountPropagation: 'None' });
});

const daemonSets = (all) => all.filter(({ kind }) => kind === 'DaemonSet');

t.test('the probe pod is there by default, and nothing takes it for an agent', options, async (t) => {
  const all = await render({ podMonitor: { enabled: true }, podLabels: { 'app.kubernetes.io/name': 'nodenet' } });
  const [agent, probe] = daemonSets(all).map(({ spec }) => spec.template);
  const [{ kubernetes_sd_configs: discovery }] = parse(read('manifests/monitoring/scrape-config.yaml')).scrape_configs;
  const selectors = [
    one(all, 'DaemonSet').spec.selector.matchLabels,
    one(all, 'PodMonitor').spec.selector.matchLabels,
    Object.fromEntries([discovery[0].selectors[0].label.split('=')]),
  ];
  for (const selector of selectors) {
    t.has(agent.metadata.labels, selector);
    t.notHas(probe.metadata.labels, selector);
  }
  t.has(probe.spec, { automountServiceAccountToken: false, affinity: agent.spec.affinity });
  t.same([probe.spec.hostNetwork, probe.spec.priorityClassName], [undefined, undefined]);
  t.equal(probe.spec.containers[0].image, agentImage);
  for (const values of [{ probePod: { enabled: false } }, { privileged: false }])
    t.notMatch(JSON.stringify(await render(values)), 'nodenet-probe');
});

t.test("each DaemonSet's account may use the constraints that OpenShift asks of it", options, async (t) => {
  const all = await render({});
  const usable = daemonSets(all).map(({ spec }) =>
    all
      .filter(({ subjects }) => subjects?.[0].name === spec.template.spec.serviceAccountName)
      .flatMap(({ roleRef, metadata }) => byName(all)[`${roleRef.kind} ${metadata.namespace}/${roleRef.name}`].rules)
      .filter(({ verbs, resources }) => verbs.includes('use') && resources.includes('securitycontextconstraints'))
      .flatMap(({ resourceNames }) => resourceNames),
  );
  t.same(usable, [['privileged'], ['nonroot-v2']]);
});

t.test('the chart refuses wrong values by name', options, async (t) => {
  const cases = [
    [{ privilged: false }, /privilged/],
    [{ interval: 30 }, /interval/],
    [{ port: 70000 }, /port/],
    [{ extraEnv: [{ name: 'A', value: 1 }] }, /extraEnv/],
    [{ apiServer: 'http://192.0.2.1' }, /apiServer/],
    [{ config: { silences: [{ check: 'dns.lookup' }] } }, /reason/],
    [{ listenOnNodeIp: false, podMonitor: { enabled: true } }, /podMonitor needs listenOnNodeIp/],
    [{}, /ownNodePolicy needs Kubernetes 1.30/, '--kube-version=1.29.5'],
  ];
  for (const [values, stderr, ...flags] of cases) await t.rejects(render(values, ...flags), { stderr }, `${stderr}`);
  await t.resolves(render({ observeOnly: true }, '--kube-version=1.29.5'));
});
