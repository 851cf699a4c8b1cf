import t from 'tap';
import { entrypoint } from '../../probes/image/entrypoint.ts';
import { elf, program } from './images.ts';
import { appImage, judgeCases, judgeImage, waiting } from './node.ts';

const native = program(elf('amd64'));
const script = (text) => appImage(program(text), { '/bin/sh': native, '/bin/env': native });
const fails = (summary, error, fix) => ({ severity: 'critical', summary, impact: [error], remedy: { text: fix } });
const absent = { Entrypoint: ['nvidia-smi'] };

t.test('a program that cannot be run', (t) =>
  judgeCases(t, entrypoint, {
    'no shebang': {
      image: script('echo hi\n'),
      state: 1,
      finds: fails('does not start with #!', 'exec format error', '#!/bin/sh'),
    },
    'a byte order mark before it': {
      image: script('\uFEFF#!/bin/sh\n'),
      finds: fails('#!', 'exec format error', 'byte order mark'),
    },
    'UTF-16': {
      image: script(Buffer.from('\uFEFF#!/bin/sh\n', 'utf16le')),
      finds: fails('#!', 'exec format error', 'byte order mark'),
    },
    'Windows line endings': {
      image: script('#!/bin/sh\r\n'),
      finds: fails('/bin/sh\\r', 'no such file', 'Save /bin/app with Unix'),
    },
    'the same through env': {
      image: script('#!/bin/env sh\r\n'),
      state: 127,
      finds: fails('sh\\r', 'no such file', 'Unix line endings'),
    },
    'no interpreter': {
      image: script('#!/bin/bash\n'),
      finds: fails('/bin/bash is not in the image', 'no such file', 'Install /bin/bash'),
    },
    'no loader': {
      image: appImage(program(elf('amd64', { loader: '/lib/ld.so' }))),
      finds: fails('loader /lib/ld.so', 'no such file', 'statically'),
    },
    'not on PATH': { image: absent, state: 128, finds: fails('nvidia-smi', 'not found in $PATH', 'ENTRYPOINT') },
    'refused by CRI-O': { image: absent, status: waiting('CreateContainerError'), finds: { severity: 'critical' } },
    'in a Job that has just failed': { image: absent, state: 128, phase: 'Failed', finds: { severity: 'critical' } },
    'not executable': {
      image: appImage(elf('amd64'), {}, { Entrypoint: ['/bin/app'] }),
      finds: fails('/bin/app', 'permission denied', 'chmod'),
    },
  }),
);

t.test('look-alikes', (t) =>
  judgeCases(t, entrypoint, {
    'a script': { image: script('#!/bin/sh\n') },
    'CRLF after an argument, which reaches the shell': { image: script('#!/bin/sh -e\r\n') },
    'env with options': { image: script('#!/bin/env -S absent -x\n') },
    'the default PATH': { image: { Env: null } },
    'a program from a volume': { image: absent, container: { volumeMounts: [{ mountPath: '/bin' }] } },
    'a program that a hook adds': { image: absent, state: 'running' },
    'one that has not been tried yet': { image: absent, status: waiting('PodInitializing') },
    'one that then fails by itself': { image: absent, state: 1 },
    'a variable in the command': { container: { command: ['$(TOOL)'] } },
    'a finished pod': { image: absent, phase: 'Succeeded' },
    'a Job that failed long ago': { image: absent, state: 128, phase: 'Failed', age: 7200 },
    'the same without the API server': { image: absent, state: 128, phase: 'Failed', age: 7200, api: false },
    'another CPU': { image: appImage(program(elf('s390x', { loader: '/lib/ld64.so.1' }))) },
    'scripts that name each other': { image: script('#!/bin/app\n'), says: { undecided: 'in a loop' } },
  }),
);

t.test('no argument and no value of a variable is shown', async (t) => {
  const env = [{ name: 'PATH', value: '/planted' }];
  for (const command of [['absent', 'planted'], ['absent --token planted'], ['TOKEN=planted']]) {
    t.notMatch(JSON.stringify(await judgeImage(t, entrypoint, { container: { command, env }, state: 128 })), 'planted');
  }
});
