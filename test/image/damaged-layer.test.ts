import t from 'tap';
import { damagedLayer } from '../../probes/image/damaged-layer.ts';
import { elf, program } from './images.ts';
import { appImage, IMAGE, judgeCases } from './node.ts';

const damaged = (summary, severity = 'critical') => ({ severity, summary, remedy: { text: `crictl rmi ${IMAGE}` } });
const linked = (loader) => appImage(program(elf('amd64', { loader: '/lib/ld.so' })), { '/lib/ld.so': program(loader) });

t.test('a file that is not whole', (t) =>
  judgeCases(t, damagedLayer, {
    empty: { image: appImage(program('')), state: 1, finds: damaged('entrypoint /bin/app is empty') },
    zeroed: { image: appImage(program(Buffer.alloc(9000))), finds: damaged('filled with zero bytes') },
    'cut off': { image: appImage(program(elf('amd64', { claims: 1 << 20 }))), finds: damaged('a cut-off ELF') },
    'cut off in its header': {
      image: appImage(program(elf('amd64').subarray(0, 40))),
      finds: damaged('a cut-off ELF'),
    },
    'with no magic': { image: appImage(program(elf('amd64').fill(1, 0, 4))), finds: damaged('has no ELF header') },
    'the loader': { image: linked(''), finds: damaged('dynamic loader /lib/ld.so is empty') },
    passwd: {
      image: appImage(undefined, { '/etc/passwd': '' }, { User: 'app' }),
      finds: { ...damaged('passwd is empty'), impact: ['no users found'] },
    },
    'under a running container': {
      image: appImage(program('')),
      state: 'running',
      finds: damaged('is empty', 'warning'),
    },
  }),
);

t.test('look-alikes', (t) =>
  judgeCases(t, damagedLayer, {
    'a whole loader': { image: linked(elf('amd64')) },
    'empty files that the start does not need': {
      image: appImage(undefined, { '/etc/passwd': '', '/bin/true': program('') }),
    },
    'an empty program that a later layer replaces': {
      image: { layers: [{ '/bin/app': program('') }, { '/bin/app': program(elf('amd64')) }] },
    },
    'another CPU': { image: appImage(program(elf('s390x'))) },
    'a script with no shebang': { image: appImage(program('echo hi\n')) },
    'an image that no pod uses': { image: appImage(program('')), use: 'none' },
  }),
);
