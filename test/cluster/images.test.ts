// Starts each faulty image and each look-alike as a pod, and compares nodenet's verdict with what Kubernetes does.
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { gunzipSync } from 'node:zlib';
import t from 'tap';
import { base, elf, ociArchive, otherCpu, ownCpu, program } from '../image/images.ts';
import { needsCluster, startCluster } from '../lab/cluster.ts';
import { scratch } from '../lab/host.ts';
import { eventually } from '../lab/namespace.ts';

const SECRET = 'planted-secret-4f1c';
const nonRoot = { securityContext: { runAsNonRoot: true } };
const withFiles = (files, more) => ({ layers: [base, files], ...more });
const app = (content, more) =>
  withFiles({ '/bin/app': content }, { Entrypoint: ['app', `--token=${SECRET}`], ...more });
const shellOnly = { '/bin/sleep': base['/bin/busybox'] };
const sleeps = '#!/bin/sh\nexec sleep inf\n';

// `finds` is the check and the severity. Kubernetes must refuse the pod exactly when that is critical.
const cases = {
  'missing-user': { image: { User: 'ghost' }, finds: 'image.user critical' },
  'no-passwd': { image: { User: 'root', layers: [shellOnly] }, finds: 'image.user critical' },
  'passwd-removed': { image: withFiles({ '/etc/.wh.passwd': '' }, { User: 'app' }), finds: 'image.user critical' },
  'etc-opaque': {
    image: withFiles({ '/etc': null, '/etc/.wh..wh..opq': '' }, { User: 'app' }),
    finds: 'image.user critical',
  },
  'only-group-set': {
    image: { User: 'ghost' },
    container: { securityContext: { runAsGroup: 50 } },
    finds: 'image.user critical',
  },
  'etc-mounted': {
    image: { User: 'ghost' },
    container: { volumeMounts: [{ name: 'v', mountPath: '/etc' }] },
    finds: 'image.user critical',
  },
  'huge-uid': { image: { User: '2147483648' }, finds: 'image.user critical' },
  'missing-group': { image: { User: 'nobody:nobody' }, finds: 'image.user info' },
  'user-replaced': { image: { User: 'ghost:ghost' }, pod: { securityContext: { runAsUser: 1000 } } },
  'numeric-ids': { image: { User: '4321:4321', layers: [shellOnly] } },
  'linked-passwd': {
    image: withFiles(
      { '/etc/passwd': { link: '../../../users' }, '/users': 'ghost:x:7:7::/:/bin/sh\n' },
      { User: 'ghost' },
    ),
  },

  'named-non-root': { image: { User: 'app' }, pod: nonRoot, finds: 'image.non-root critical' },
  'root-non-root': { image: {}, container: nonRoot, finds: 'image.non-root critical' },
  'zero-non-root': {
    image: { User: '1000' },
    pod: nonRoot,
    container: { securityContext: { runAsUser: 0 } },
    finds: 'image.non-root critical',
  },
  'numeric-non-root': { image: { User: '1000:staff' }, pod: nonRoot },
  'non-root-lifted': { image: { User: 'app' }, pod: nonRoot, container: { securityContext: { runAsNonRoot: false } } },

  'foreign-image': {
    image: app(program(elf(otherCpu)), { architecture: otherCpu }),
    finds: 'image.architecture critical',
  },
  'foreign-program': { image: app(program(elf(otherCpu))), finds: 'image.architecture critical' },
  'foreign-interpreter': {
    image: withFiles(
      { '/run.sh': program('#!/bin/bash\n'), '/bin/bash': program(elf(otherCpu)) },
      { Entrypoint: ['/run.sh'] },
    ),
    finds: 'image.architecture critical',
  },
  'foreign-by-args': {
    image: withFiles({ '/bin/other': program(elf(otherCpu)) }),
    container: { args: ['other'] },
    finds: 'image.architecture critical',
  },
  'command-replaced': { image: app(program(elf(otherCpu))), container: { command: ['sleep', 'inf'] } },
  'only-mislabelled': { image: { architecture: otherCpu }, finds: 'image.architecture info' },

  'no-shebang': { image: app(program('exec sleep inf\n')), finds: 'image.entrypoint critical' },
  'crlf-script': { image: app(program(sleeps.replaceAll('\n', '\r\n'))), finds: 'image.entrypoint critical' },
  'no-loader': {
    image: app(program(elf(ownCpu, { loader: '/lib/ld-musl.so.1' }))),
    finds: 'image.entrypoint critical',
  },
  'no-program': { image: { Entrypoint: ['absent'] }, finds: 'image.entrypoint critical' },
  'not-executable': {
    image: withFiles({ '/app': sleeps }, { Entrypoint: ['/app'] }),
    finds: 'image.entrypoint critical',
  },
  'env-script': { image: app(program('#!/bin/env sh\nexec sleep inf\n')) },
};

const imageName = (name) => `lab.test/${name}:1`;

function podOf(name, node, { container, pod } = {}) {
  const env = [{ name: 'PASSWORD', value: SECRET }];
  const containers = [{ name: 'main', image: imageName(name), imagePullPolicy: 'Never', env, ...container }];
  const spec = {
    nodeName: node.name,
    hostNetwork: true,
    terminationGracePeriodSeconds: 0,
    automountServiceAccountToken: false,
  };
  return {
    apiVersion: 'v1',
    kind: 'Pod',
    metadata: { name },
    spec: { ...spec, volumes: [{ name: 'v', emptyDir: {} }], containers, ...pod },
  };
}

t.setTimeout(900_000);
t.test('images as pods', { skip: needsCluster(), timeout: 900_000 }, async (t) => {
  const cluster = await startCluster(t);
  const { node1, node2 } = cluster;
  async function load(images) {
    const file = join(scratch(t), 'images.tar');
    writeFileSync(file, await ociArchive(images, 'gzip'));
    await cluster.importImage(file);
  }
  /** `runs`, or the words in which the pod failed. */
  const fate = (name) =>
    eventually(
      `${name} to run or fail`,
      async () => {
        const { spec, status } = await cluster.get('pod', name);
        const { state, lastState, containerID } = status.containerStatuses[0];
        const ended = state.terminated ?? lastState.terminated;
        const node = cluster.nodes.find((it) => it.name === spec.nodeName);
        if (ended) return ended.message ?? node.sh(`cat /var/log/pods/default_${name}_*/main/*.log`);
        if (state.waiting?.reason.startsWith('CreateContainer')) return state.waiting.message;
        // A program that cannot be run is running for a moment, and a busy kubelet shows it so for longer.
        if (!state.running || Date.now() - Date.parse(state.running.startedAt) < 5000) return false;
        const task = new RegExp(`^${containerID.replace('containerd://', '')} .* RUNNING`, 'm');
        return task.test(await node.sh('ctr -n k8s.io tasks ls')) && 'runs';
      },
      240,
    );
  const check = (node, credentials = true) => node.check(['--only', 'image'], { credentials });
  const about = ({ findings }, name) => findings.filter(({ summary }) => summary.includes(imageName(name)));
  const verdicts = (report, name) => about(report, name).map(({ check, severity }) => `${check} ${severity}`);

  const names = Object.keys(cases);
  const nodeOf = (name) => cluster.nodes[names.indexOf(name) % 2];
  await load([
    ...names.map((name) => ({
      name: imageName(name),
      Env: ['PATH=/bin', `KEY=${SECRET}`, `CASE=${name}`],
      ...cases[name].image,
    })),
    { name: imageName('unused'), ...app(program(elf(otherCpu))), User: 'ghost' },
    { name: imageName('power-cut'), ...app(program(sleeps)) },
    { name: imageName('same-layer'), ...app(program(sleeps)), User: '7' },
    { name: imageName('bad-pause'), User: 'nobody:nobody' },
  ]);
  await cluster.apply(...names.map((name) => podOf(name, nodeOf(name), cases[name])));
  const fates = {};
  for (const name of names) fates[name] = await fate(name);

  // A container that crashes is restarted, and is running for a moment then.
  const settled = (node, credentials) =>
    eventually('no container to be restarting', async () => {
      const report = await check(node, credentials);
      const crashing = names.filter((name) => nodeOf(name) === node && /^foreign|shebang|crlf|loader/.test(name));
      return crashing.every((name) => about(report, name).some(({ severity }) => severity === 'critical')) && report;
    });

  await t.test('each verdict matches what Kubernetes did', async (t) => {
    const reports = { node1: await settled(node1, true), node2: await settled(node2, true) };
    for (const [name, { finds }] of Object.entries(cases)) {
      const report = reports[nodeOf(name).name];
      t.same(verdicts(report, name), finds ? [finds] : [], `${name}: ${finds ?? 'silent'}`);
      t.equal(fates[name] !== 'runs', finds?.endsWith('critical') ?? false, `${name}: ${fates[name].split('\n')[0]}`);
      if (fates[name] === 'runs') continue;
      const [impact] = about(report, name)[0].impact;
      t.match(impact, `pod default/${name}, container main`);
      const quoted = impact.slice(impact.indexOf("'") + 1, -1).split("' or '");
      const said = (error) => error.split('…').every((part) => fates[name].includes(part));
      t.ok(quoted.some(said), `${name}: the finding quotes that error`, { quoted });
    }
    for (const report of Object.values(reports)) {
      t.same(about(report, 'unused'), []);
      t.same(
        report.checks.filter(({ reason }) => reason),
        [],
        'everything could be read',
      );
    }
  });

  await t.test('without the API server, containers are judged alike, and a missing user is a suspicion', async (t) => {
    const report = await settled(node1, false);
    for (const name of names.filter((it) => nodeOf(it) === node1)) {
      const { finds } = cases[name];
      if (/architecture|entrypoint|info/.test(finds ?? 'info'))
        t.same(verdicts(report, name), finds ? [finds] : [], name);
    }
    t.match(about(report, 'missing-user'), [
      { severity: /info|warning/, impact: [/has a sandbox and no container.*only the API server can tell/] },
    ]);
    t.match(
      report.checks.find(({ id }) => id === 'image.non-root'),
      { status: 'skipped' },
    );
  });

  await t.test('a snapshot replays the verdicts, and holds no secret', async (t) => {
    await node1.nodenet(['snapshot', '/tmp/images.json.gz'], { credentials: true });
    const { stdout } = await node1.nodenet(['check', '--only', 'image', '-o', 'json', '--from', '/tmp/images.json.gz']);
    t.same(verdicts(JSON.parse(stdout), 'missing-user'), ['image.user critical']);
    const snapshot = gunzipSync(readFileSync(join(node1.root, 'tmp/images.json.gz'))).toString();
    t.ok(snapshot.includes('imageLaunch'));
    t.same(/.{0,80}planted-/.exec(snapshot + stdout), null);
  });
  await cluster.kubectl(['delete', 'pod', '--wait=false', ...names]);

  await t.test('a layer that lost its data is not taken for a wrong CPU, and pulling it again mends it', async (t) => {
    const file = await node2.sh(
      `grep -lx '#!/bin/sh' /var/lib/containerd/*.overlayfs/snapshots/*/fs/bin/app | tail -1`,
    );
    await node2.exec(['truncate', '-s', '0', file]);
    await cluster.apply(podOf('power-cut', node2));
    t.match(await fate('power-cut'), 'exec format error');
    const [finding, ...others] = await eventually('the finding', async () => {
      const found = about(await check(node2), 'power-cut');
      return found[0]?.severity === 'critical' && found;
    });
    t.same(others, []);
    t.match(finding, { check: 'image.damaged-layer', subject: file });
    const sharing = /crictl rmi (.*?)\)/.exec(finding.remedy.text)[1].split(' ');
    t.same(sharing, [imageName('power-cut'), imageName('same-layer')]);

    await cluster.kubectl(['delete', 'pod', 'power-cut']);
    // What crictl rmi does: it removes every name of an image, its id too.
    const rows = (await node2.sh('ctr -n k8s.io images ls')).split('\n').map((row) => row.split(/\s+/));
    const targets = rows.filter(([name]) => sharing.includes(name)).map((row) => row[2]);
    await node2.exec([
      'ctr',
      '-n',
      'k8s.io',
      'images',
      'rm',
      '--sync',
      ...rows.filter((row) => targets.includes(row[2])).map(([name]) => name),
    ]);
    // The dead container holds it until the kubelet's next collection, which comes once a minute.
    await eventually('the layer to be collected', () => node2.exec(['test', '!', '-e', file]), 240);
    await load([{ name: imageName('power-cut'), ...app(program(sleeps)) }]);
    await cluster.apply(podOf('power-cut', node2));
    t.equal(await fate('power-cut'), 'runs');
    t.same(about(await check(node2), 'power-cut'), []);
  });

  await t.test('a missing group is critical in the sandbox image', async (t) => {
    await node1.containerd.start({ sandbox_image: imageName('bad-pause') });
    await cluster.createPod('newcomer', node1);
    const events = () => cluster.kubectl(['get', 'events', '--field-selector', 'involvedObject.name=newcomer']);
    await eventually('the sandbox to fail', async () => (await events()).includes('no groups found'), 120);
    t.match(about(await check(node1, false), 'bad-pause'), [
      { check: 'image.user', severity: 'critical', impact: [/no groups found/] },
    ]);
  });
});
