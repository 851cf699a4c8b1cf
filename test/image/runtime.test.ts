// The CRI client against a stand-in server. containerd.test.ts and the cluster's tests use the real one.
import { once } from 'node:events';
import { createServer } from 'node:net';
import t from 'tap';
import { Absent } from '../../probes/errors.ts';
import { containers, runtime, runtimeStatus, sandboxes } from '../../probes/node/runtime.ts';
import { kubeletFiles, scratch, writeTree } from '../lab/host.ts';
import { criServer, info } from './cri-server.ts';
import { agentOn, imageVerdicts, podsWanting } from './cycles.ts';

const CONTAINERD = '/run/containerd/containerd.sock';
const Version = { 2: 'containerd', 3: 'v2.1.0' };
const Status = { 1: {} };
const never = () => new Promise(() => undefined);
const node = (t, files = {}) => writeTree(scratch(t), { ...kubeletFiles, ...files });
const read = (root, fact, settings) => agentOn(root)((facts) => facts.get(fact), settings);
const naming = (socket) => ({ '/var/lib/kubelet/config.yaml': `containerRuntimeEndpoint: unix://${socket}\n` });
t.jobs = 4;
t.setTimeout(300_000);

t.test('the socket comes from the kubelet, and then from the defaults', async (t) => {
  const root = node(t, { '/var/run': { link: '/run' } });
  await t.rejects(read(root, runtime), new Absent('no container runtime was found'));
  await criServer(t, root + CONTAINERD, {});
  await t.rejects(read(root, runtime), { message: 'does not serve CRI v1' });
  await criServer(t, `${root}/run/crio/crio.sock`, { Version: { 2: 'cri-o', 3: '1.34.0' } });
  t.same(await read(root, runtime), { name: 'cri-o', version: '1.34.0', socket: '/run/crio/crio.sock' });

  writeTree(root, naming('/var/run/own.sock'));
  await t.rejects(read(root, runtime), new Absent('no container runtime was found at /var/run/own.sock'));
  await criServer(t, `${root}/run/own.sock`, { Version });
  t.same(await read(root, runtime), { name: 'containerd', version: '2.1.0', socket: '/var/run/own.sock' });
});

t.test('no connection is made on a machine that is not a node, or when told not to', async (t) => {
  const root = scratch(t);
  const calls = await criServer(t, root + CONTAINERD, { Version });
  await t.rejects(read(root, runtime), Absent);
  await t.rejects(read(writeTree(root, kubeletFiles), runtime, { withoutRuntime: true }), Absent);
  t.same(calls, []);
});

t.test('a runtime that fails is an error that says how', async (t) => {
  const fails = (root, message) => t.rejects(read(root, runtime), { message }, message);
  await fails(node(t, { [CONTAINERD]: '' }), `the runtime at ${CONTAINERD} failed Version: connection refused`);
  const answers = {
    'no answer in 5 s': never,
    'is not understood': Buffer.from('ffffffff', 'hex'),
    'over 16 MiB': Buffer.alloc(17 << 20),
    'disk 100% full': { status: 2, message: 'disk 100%25 full' },
  };
  for (const [message, answer] of Object.entries(answers)) {
    const root = node(t);
    await criServer(t, root + CONTAINERD, { Version: answer });
    await fails(root, message);
  }
  for (const greeting of ['', 'HTTP/1.1 400 Bad Request\r\n\r\n']) {
    const root = node(t, { '/run/containerd': null });
    const server = createServer((socket) => socket.on('error', () => undefined).end(greeting)).listen(
      root + CONTAINERD,
    );
    await once(server, 'listening');
    await fails(root, 'failed Version');
    server.close();
  }
});

t.test('of the status, no registry credential survives', async (t) => {
  const root = node(t);
  const config = {
    cni: { binDir: '', binDirs: ['/a', '/b'], confDir: '/c', maxConfNum: 1 },
    registry: { configs: { x: { auth: { password: 'planted' } } } },
  };
  await criServer(t, root + CONTAINERD, {
    Version,
    Status: {
      1: { 1: [{ 1: 'NetworkReady', 3: 'NotReady', 4: 'no cni' }] },
      2: info({ config, cniconfig: 'planted', lastCNILoadStatus: 'OK' }),
    },
  });
  t.same(JSON.parse(JSON.stringify(await read(root, runtimeStatus))), {
    conditions: [{ type: 'NetworkReady', status: false, reason: 'NotReady', message: 'no cni' }],
    cni: { confDir: '/c', binDirs: ['/a', '/b'], maxConfNum: 1, useInternalLoopback: false },
    lastCniLoadStatus: 'OK',
  });
});

t.test('a steady cycle asks only for the lists', async (t) => {
  const root = node(t);
  const sandbox = (id, state) => ({ 1: id, 2: { 1: 'web', 2: 'u', 3: 'shop' }, ...(state && { 3: state }), 4: 2e15 });
  const statuses = {
    dual: { 1: { 5: { 1: '10.0.0.5', 2: [{ 1: 'fd00::5' }] } } },
    host: { 1: { 5: {}, 6: { 1: { 2: { 1: 2 } } } } },
    gone: { status: 5 },
  };
  const calls = await criServer(t, root + CONTAINERD, {
    Version,
    ListPodSandbox: { 1: [sandbox('dual'), sandbox('host', 1), sandbox('gone')] },
    PodSandboxStatus: (request) => statuses[/dual|host|gone/.exec(request)],
    ListContainers: { 1: [{ 1: 'c', 2: 'dual', 3: { 1: 'main' }, 5: 'repo@sha256:1', 6: 1, 7: 3e15, 10: 'abc' }] },
  });
  const cycle = agentOn(root);
  const both = (facts) => Promise.all([facts.get(sandboxes), facts.get(containers)]);
  const first = await cycle(both);
  t.has(first, [
    [
      {
        id: 'dual',
        name: 'web',
        namespace: 'shop',
        uid: 'u',
        ready: true,
        createdAt: 2e9,
        hostNetwork: false,
        ips: ['10.0.0.5', 'fd00::5'],
      },
      { id: 'host', ready: false, hostNetwork: true },
    ],
    [{ id: 'c', sandboxId: 'dual', name: 'main', imageRef: 'abc', state: 'running', createdAt: 3e9 }],
  ]);
  t.equal(first[0].length, 2, 'a sandbox that has just gone is left out');
  calls.length = 0;
  t.same(await cycle(both), first);
  t.same(calls.sort(), ['ListContainers', 'ListPodSandbox', 'Version']);
});

t.test("a container's time runs from its start, if it had one", async (t) => {
  const root = node(t);
  const exits = { rebooted: { 5: 2e15, 6: 2e15 + 6e10, 7: 255 }, refused: { 6: 2e15, 7: 128 } };
  await criServer(t, root + CONTAINERD, {
    ContainerStatus: (request) => ({ 1: exits[/rebooted|refused/.exec(request)] }),
  });
  const details = (_, host) =>
    Promise.all(Object.keys(exits).map((id) => host.containerDetails(CONTAINERD, id, 'exited')));
  t.has(await agentOn(root)(details), [
    { exitCode: 255, ranMs: 60_000 },
    { exitCode: 128, ranMs: 0 },
  ]);
});

const withImages = (names, more) => ({
  Version,
  Status,
  ListPodSandbox: {},
  ListContainers: {},
  ListImages: { 1: names.map((name) => ({ 1: `id-${name}`, 2: name })) },
  ImageFsInfo: { 1: { 2: { 1: '/var/lib/containerd/io.containerd.snapshotter.v1.stargz' } } },
  ...more,
});

t.test('a call that hangs costs only its own image, and a lazy store only the checks on files', async (t) => {
  const root = node(t);
  const imageSpec = { architecture: 'riscv64', config: { Cmd: ['x'] } };
  const ImageStatus = (request) =>
    request.includes('hung') ? never() : { 1: { 1: 'id' }, 2: info({ info: { imageSpec } }) };
  await criServer(t, root + CONTAINERD, withImages(['hung', 'foreign'], { ImageStatus }));
  const lines = await agentOn(root, { apiPods: podsWanting(['hung', 'foreign']) })(imageVerdicts);
  t.ok(lines.includes('image.architecture warning foreign'), 'the label is judged', { lines });
  t.match(lines[0], /^image.user: pod shop\/pod-0, container main: .* failed ImageStatus: no answer in 5 s$/);
});

t.test('a runtime that hangs on every image costs two timeouts at most', async (t) => {
  const root = node(t);
  const names = Array.from({ length: 100 }, (_, index) => `image-${index}`);
  const calls = await criServer(t, root + CONTAINERD, withImages(names, { ImageStatus: never }));
  t.match((await agentOn(root, { apiPods: podsWanting(names) })(imageVerdicts))[0], 'and 99 more');
  t.ok(calls.filter((name) => name === 'ImageStatus').length <= 16);
});

t.test('under cri-dockerd, runAsNonRoot is judged and the files are said to be out of reach', async (t) => {
  const root = node(t);
  const docker = {
    Version: { 2: 'docker', 3: '27' },
    ImageStatus: { 1: { 1: 'id', 6: 'app' } },
    ImageFsInfo: { 1: { 2: { 1: '/var/lib/docker' } } },
  };
  await criServer(t, `${root}/run/cri-dockerd.sock`, withImages(['app'], docker));
  const apiPods = podsWanting(['app']);
  apiPods[0].containers[0].runAsNonRoot = true;
  t.same(await agentOn(root, { apiPods })(imageVerdicts), [
    'image.user: app: the image store /var/lib/docker is of a kind whose files nodenet cannot read',
    'image.non-root critical app',
  ]);
});

t.test("containerd 2's sandbox image is the one that it pins", async (t) => {
  const root = node(t);
  const ImageStatus = { 1: { 1: 'id' }, 2: info({ info: { imageSpec: { architecture: 'riscv64' } } }) };
  const ListImages = {
    1: [
      { 1: 'a', 2: 'pause:3.10', 8: 1 },
      { 1: 'b', 2: 'pause:3.9' },
      { 1: 'c', 2: 'coredns', 8: 1 },
    ],
  };
  await criServer(t, root + CONTAINERD, withImages([], { ImageStatus, ListImages }));
  const lines = await agentOn(root, { apiPods: [] })(imageVerdicts);
  t.same(
    lines.filter((line) => line.includes('warning')),
    ['image.architecture warning pause:3.10'],
  );
});
