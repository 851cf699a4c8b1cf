import t from 'tap';
import { architecture } from '../../probes/image/architecture.ts';
import { elf, program } from './images.ts';
import { appImage, judgeCases, lazyStore, waiting } from './node.ts';

const built = (cpu) => program(elf(cpu));
const s390x = appImage(built('s390x'), { '/bin/sh': built('amd64') });
const fails = (summary) => ({ severity: 'critical', summary, impact: ["cannot start: 'exec format error'"] });
const unames = {
  amd64: 'x86_64',
  arm64: 'aarch64',
  arm: 'armv7l',
  386: 'i686',
  ppc64le: 'ppc64le',
  s390x: 's390x',
  riscv64: 'riscv64',
};

t.test('every CPU against every other', (t) => {
  const pairs = Object.keys(unames).flatMap((node) => [...Object.keys(unames), 'ppc64'].map((cpu) => [node, cpu]));
  const cases = pairs.map(([node, cpu]) => {
    const runs = node === cpu || ['amd64 386', 'arm64 arm'].includes(`${node} ${cpu}`);
    const finds = runs ? undefined : fails(`for ${cpu}; this node is ${node}`);
    return [
      `${cpu} on ${node}`,
      { uname: unames[node], image: appImage(built(cpu), {}, { architecture: cpu }), finds },
    ];
  });
  return judgeCases(t, architecture, Object.fromEntries(cases));
});

t.test('the real entrypoint decides', (t) =>
  judgeCases(t, architecture, {
    'against the label': { image: s390x, finds: { ...fails('/bin/app'), remedy: { text: /TARGETARCH.*download\.$/ } } },
    'with the label': {
      image: { ...s390x, architecture: 's390x' },
      finds: { remedy: { text: 'kubernetes.io/arch: s390x' } },
    },
    'through symlinks': {
      image: appImage({ link: '/opt/now/app' }, { '/opt/now': { link: 'v2' }, '/opt/v2/app': built('arm64') }),
      finds: fails('/opt/v2/app'),
    },
    'through a shebang': {
      image: appImage(program('#! /bin/sh -e\n'), { '/bin/sh': built('arm64') }),
      finds: fails('interpreter /bin/sh'),
    },
    'through env': {
      image: appImage(program('#!/bin/env python3\n'), { '/bin/env': built('amd64'), '/bin/python3': built('arm64') }),
      finds: fails('/bin/python3'),
    },
    'through a loader that is named late in the file': {
      image: appImage(program(elf('amd64', { loader: '/lib/ld.so', loaderAt: 300_000 })), {
        '/lib/ld.so': built('arm64'),
      }),
      finds: fails('dynamic loader /lib/ld.so'),
    },
    "through the pod's command and working directory": {
      image: appImage(undefined, { '/srv/tool': built('arm64') }),
      container: { command: ['./tool'], workingDir: '/srv' },
      finds: fails('/srv/tool'),
    },
    "through the pod's PATH, past a file that is not executable": {
      image: appImage(undefined, { '/a/app': elf('amd64'), '/b/app': built('arm64') }),
      container: { env: [{ name: 'PATH', value: '/a:/b:/bin' }] },
      finds: fails('/b/app'),
    },
    'a macOS build': {
      image: appImage(program(Buffer.from('cffaedfe0c000001', 'hex'))),
      finds: fails('a macOS program'),
    },
    'without the API server': { image: s390x, api: false, state: 1, finds: fails('s390x') },
    'in the sandbox image': { image: s390x, use: 'sandbox', finds: fails('The sandbox image') },
    "in CRI-O's sandbox image": { image: s390x, use: 'sandbox', runtime: 'cri-o', finds: { severity: 'warning' } },
    'only the label is wrong': {
      image: { architecture: 'arm64' },
      finds: { severity: 'info', summary: 'is labelled arm64' },
    },
    'an index with no build for the node': {
      status: {
        state: {
          waiting: { reason: 'ErrImagePull', message: 'https://u:p@x: no match for platform in manifest: not found' },
        },
      },
      finds: { severity: 'critical', evidence: [{ text: /^ErrImagePull: no match for platform in manifest$/ }] },
    },
  }),
);

t.test('look-alikes', (t) =>
  judgeCases(t, architecture, {
    'a label in the words of uname': { image: { architecture: 'x86_64' } },
    "the pod's command": { image: s390x, container: { command: ['sh'] } },
    "the pod's args, with no entrypoint": {
      image: { ...s390x, Entrypoint: [''], Cmd: ['app'] },
      container: { args: ['sh'] },
    },
    'a volume over the program': { image: s390x, container: { volumeMounts: [{ mountPath: '/bin/' }] } },
    'a volume that a symlink leads there': {
      image: appImage(built('s390x'), { '/tools': { link: 'bin' } }),
      container: { volumeMounts: [{ mountPath: '/tools' }] },
    },
    'a PATH that may come from a ConfigMap': { image: s390x, container: { envFrom: [{}] } },
    'WebAssembly under a RuntimeClass': {
      image: appImage(program('\0asm\x01'), {}, { architecture: 'wasm' }),
      pod: { runtimeClassName: 'spin' },
    },
    'an image that no pod uses': { image: s390x, use: 'none' },
    'a damaged program': { image: appImage(program('')) },
  }),
);

// The files are stand-ins, because a real handler would be registered for the whole machine.
t.test('binfmt_misc', (t) => {
  const folder = '/proc/sys/fs/binfmt_misc';
  const binfmt = ({ status = 'enabled', entry = 'enabled', flags = 'POF' } = {}) => ({
    [`${folder}/status`]: `${status}\n`,
    [`${folder}/qemu-s390x`]:
      `${entry}\ninterpreter /qemu\nflags: ${flags}\noffset 0\n` +
      'magic 7f454c4602020100000000000000000000020016\nmask ffffffffffffff00fffffffffffffffffffeffff\n',
  });
  const emulated = { severity: 'info', impact: ['handler qemu-s390x'] };
  const automount = `36 22 0:32 / ${folder} rw,relatime shared:13 - autofs systemd-1 rw,fd=29\n`;
  const mounted = `99 36 0:40 / ${folder} rw shared:50 - binfmt_misc binfmt_misc rw\n`;
  return judgeCases(t, architecture, {
    'a handler': { image: s390x, files: binfmt(), finds: emulated },
    'one for another CPU': { image: appImage(built('arm64')), files: binfmt(), finds: fails('arm64') },
    'a disabled one': { image: s390x, files: binfmt({ entry: 'disabled' }), finds: fails('s390x') },
    'all disabled': { image: s390x, files: binfmt({ status: 'disabled' }), finds: fails('s390x') },
    'no flag F': { image: s390x, files: binfmt({ flags: '' }), finds: fails('s390x') },
    'no flag F, and qemu in the image': {
      image: appImage(built('s390x'), { '/qemu': built('amd64') }),
      files: binfmt({ flags: '' }),
      finds: emulated,
    },
    'an automount point is not entered': {
      image: s390x,
      files: { ...binfmt(), '/proc/1/mountinfo': automount },
      finds: fails('s390x'),
    },
    'unless it is mounted already': {
      image: s390x,
      files: { ...binfmt(), '/proc/1/mountinfo': automount + mounted },
      finds: emulated,
    },
    'an unseen handler, shown by a running container': { image: s390x, state: 'running', finds: { severity: 'info' } },
    "or by the program's own exit code": { image: s390x, state: 137, finds: { severity: 'info' } },
    'or by a run that a reboot ended': { image: s390x, state: 255, ran: 600, finds: { severity: 'info' } },
    'a handler for the label of an unread image': {
      image: { architecture: 's390x' },
      host: lazyStore,
      files: binfmt(),
      finds: emulated,
      says: { passed: 'lazy' },
    },
  });
});

t.test('on a store that cannot be read', (t) =>
  judgeCases(t, architecture, {
    'a foreign label': {
      image: { architecture: 'arm64' },
      host: lazyStore,
      finds: { severity: 'warning' },
      says: { passed: 'lazy' },
    },
    'a foreign label and a crash': {
      image: { architecture: 'arm64' },
      host: lazyStore,
      state: 1,
      finds: fails('is built for arm64'),
      says: { passed: 'lazy' },
    },
    'a crash': { host: lazyStore, state: 1, says: { undecided: 'the store is lazy' } },
    'a container that a reboot ended': { host: lazyStore, state: 255, ran: 600, says: { passed: 'lazy' } },
    'a failed Job': { host: lazyStore, state: 1, phase: 'Failed', says: { passed: 'lazy' } },
    'a pod that waits for its init container': {
      host: lazyStore,
      status: waiting('PodInitializing'),
      says: { passed: 'lazy' },
    },
    'a running container': { host: lazyStore, state: 'running', says: { passed: 'judged without its files' } },
  }),
);
