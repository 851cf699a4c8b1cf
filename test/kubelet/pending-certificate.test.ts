// Stand-ins for the kubelet's answers. The real handshake is in the cluster's tests.
import t from 'tap';
import { pendingCertificate } from '../../probes/kubelet/pending-certificate.ts';
import { configWith, judgeCases } from '../sysctl/verdict.ts';
import { answering, inDays, selfSigned } from './certificates.ts';

const { cert } = await selfSigned(t, 1);
const bootstrap = configWith('serverTLSBootstrap: true');
const issued = { ...bootstrap, '/var/lib/kubelet/pki/kubelet-server-current.pem': cert };
const refusing = answering({ failure: 'tls: internal error' });
const justJoined = { ...bootstrap, '/etc/kubernetes/kubelet.conf': '' };

t.test('judges the handshake, and else the file', (t) =>
  judgeCases(t, pendingCertificate, [
    ['never approved', { files: bootstrap, host: { ...inDays(0), ...refusing } }, 'critical'],
    ['its renewal not approved', { files: issued, host: { ...inDays(2), ...refusing } }, 'critical'],
    ['no file, and no kubelet to ask', { files: bootstrap, host: inDays(0) }, 'warning'],
    ['just joined', { files: justJoined, host: { ...inDays(0), ...refusing } }, 'info'],
    ['just booted', { files: bootstrap, host: { clock: { now: 60_000, bootedAt: 0 }, ...refusing } }, 'info'],
    ['joined an hour ago', { files: justJoined, host: { ...inDays(1 / 24), ...refusing } }, 'critical'],
    ['issued', { files: issued, host: inDays(0.5) }, 'pass'],
    [
      'served',
      { files: bootstrap, host: { ...inDays(0), ...answering({ certificate: { notAfter: Infinity } }) } },
      'pass',
    ],
    ['bootstrap off', { host: inDays(0) }, 'skipped'],
    [
      'an explicit file',
      { files: configWith('serverTLSBootstrap: true\ntlsCertFile: /tls.crt'), host: inDays(0) },
      'skipped',
    ],
  ]),
);
