import t from 'tap';
import { user } from '../../probes/image/user.ts';
import { accounts } from './images.ts';
import { IMAGE, judgeCases, lazyStore, waiting } from './node.ts';

const as = (User, files = {}) => ({ User, layers: [accounts, files] });
const scratch = (User) => ({ User, layers: [{ '/app': '' }] });
const critical = (impact) => ({ severity: 'critical', subject: IMAGE, impact: [impact] });
const refused = { image: as('app'), status: waiting('CreateContainerError') };
const etcVolume = { volumeMounts: [{ mountPath: '/etc/passwd' }] };

t.test('a user that the image lacks', (t) =>
  judgeCases(t, user, {
    'under containerd': {
      image: as('ghost'),
      finds: {
        ...critical("pod shop/web, container main cannot start: 'no users found'"),
        remedy: { text: /USER 65534:65534.*runAsUser/ },
      },
    },
    'under CRI-O': {
      image: as('ghost'),
      runtime: 'cri-o',
      finds: critical('unable to find user ghost: no matching entries in passwd file'),
    },
    'with a group that exists': { image: as('ghost:staff'), finds: { remedy: { text: 'USER 65534:50' } } },
    'root in an image with no passwd': {
      image: scratch('root'),
      finds: critical('/etc/passwd: no such file or directory'),
    },
    'a prefix of a real name': { image: as('ap'), finds: critical('no users found') },
    'behind a byte order mark': {
      image: as('app', { '/etc/passwd': '\uFEFFapp:x:1:1:::\n' }),
      finds: critical('no users found'),
    },
    'with only runAsGroup set': {
      image: as('ghost'),
      pod: { securityContext: { runAsGroup: 5 } },
      finds: critical('no users found'),
    },
    'an id out of range': { image: as('2147483648'), finds: critical('invalid USER value') },
    'a volume on passwd that did not help': {
      image: as('ghost'),
      container: etcVolume,
      status: waiting('CreateContainerError'),
      finds: critical('no users found'),
    },
    'in many pods': {
      image: as('ghost'),
      pods: Array.from({ length: 12 }, (_, index) => `web-${index}`),
      finds: { impact: { length: 11, 10: 'and 2 more' } },
    },
  }),
);

t.test('a group that the image lacks', (t) =>
  judgeCases(t, user, {
    'in a pod': {
      image: as('app:nobody'),
      state: 'running',
      finds: {
        severity: 'info',
        impact: ['unable to find group nobody: no matching entries in group file'],
        remedy: { text: 'USER 1000:65534' },
      },
    },
    'after a uid': { image: as('1000:ghosts'), finds: { severity: 'info' } },
    'with no user': { image: as(':ghosts'), finds: { severity: 'info', remedy: { text: 'USER 0:' } } },
    'a second colon': { image: as('app:staff:x'), finds: { severity: 'info', impact: ['invalid USER value'] } },
    'in the sandbox image': { image: as('app:nobody'), use: 'sandbox', finds: critical('no groups found') },
    "in CRI-O's sandbox image": { image: as('app:nobody'), use: 'sandbox', runtime: 'cri-o' },
  }),
);

t.test('look-alikes', (t) =>
  judgeCases(t, user, {
    'both names exist': { image: as('app:staff') },
    'numeric ids with no entry': { image: scratch('4321:4321') },
    'a scratch image with no USER': { image: scratch('') },
    'an empty group': { image: as('app:') },
    'Windows line endings and indentation': {
      image: as('app', { '/etc/passwd': 'root:x:0:0:::\r\n\r\n  app:x:1:1:::\r\n' }),
    },
    "the pod's runAsUser": { image: as('ghost:ghost'), pod: { securityContext: { runAsUser: 0 } } },
    'a volume on passwd': { image: as('ghost'), container: etcVolume },
    'an image that no pod uses': { image: as('ghost'), use: 'none' },
    'an image that is being pulled again': {
      image: as('ghost'),
      status: waiting('ImagePullBackOff'),
    },
    'a name that the runtime cannot look up': {
      container: { image: 'app' },
      status: waiting('ImageInspectError'),
      host: { imageId: () => Promise.reject(new Error('ambiguous')) },
    },
    'an evicted pod': { image: as('ghost'), phase: 'Failed' },
    'a passwd that was emptied, which is damage': { image: as('app', { '/etc/passwd': '' }) },
  }),
);

t.test('without the API server', (t) =>
  judgeCases(t, user, {
    'a new sandbox with no container': { image: as('ghost'), api: false, finds: { severity: 'info' } },
    'an old one': {
      image: as('ghost'),
      api: false,
      age: 90,
      finds: { severity: 'warning', impact: [/shop\/web has a sandbox and no container/] },
    },
    'an old one, and no faulty image': { image: as('app:ghosts'), api: false, age: 90 },
    'a container shows that runAsUser was set': { image: as('ghost'), api: false, state: 1 },
    'no sandbox': { image: as('ghost'), api: false, use: 'none' },
  }),
);

t.test('what cannot be read', (t) =>
  judgeCases(t, user, {
    'a huge passwd': {
      image: as('app', { '/etc/passwd': 'x'.repeat(5 << 20) }),
      says: { undecided: `${IMAGE}: /etc/passwd is larger than 4 MiB` },
    },
    'a binary one': { image: as('app', { '/etc/passwd': '\x01\0\x02' }), says: { undecided: 'is not a text file' } },
    'a FIFO': { image: as('app', { '/etc/passwd': { type: 'fifo' } }), says: { undecided: 'is not a regular file' } },
    'a symlink loop': {
      image: as('app', { '/etc/passwd': { link: 'passwd' } }),
      says: { undecided: 'loop of symbolic links' },
    },
    'a lazy store': { ...refused, host: lazyStore, says: { undecided: 'the store is lazy' } },
    'a lazy store, before any attempt': { image: as('app'), host: lazyStore, says: { passed: 'the store is lazy' } },
    'a lazy store, and a new sandbox': { image: as('app'), host: lazyStore, api: false, says: { passed: 'lazy' } },
    'a lazy store, and an old one': {
      image: as('app'),
      host: lazyStore,
      api: false,
      age: 90,
      says: { undecided: 'lazy' },
    },
    'a lazy store, once the container exists': { image: as('app'), host: lazyStore, state: 1 },
    'unseen opaque directories': { ...refused, unsure: true, says: { undecided: 'CAP_SYS_ADMIN' } },
    'the same, before any attempt': { image: as('app'), unsure: true },
  }),
);
