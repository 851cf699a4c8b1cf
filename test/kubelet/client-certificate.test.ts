import t from 'tap';
import { clientCertificate } from '../../probes/kubelet/client-certificate.ts';
import { clientCertificate as inUse } from '../../probes/kubelet/facts/certificates.ts';
import { kubeletFiles, stagedFacts } from '../lab/host.ts';
import { judgeCases } from '../sysctl/verdict.ts';
import { inDays, selfSigned } from './certificates.ts';

const [day, year] = await Promise.all([1, 365].map((days) => selfSigned(t, days)));
const PKI = '/var/lib/kubelet/pki';
const rotated = ({ cert, key }) => ({
  [`${PKI}/kubelet-client-current.pem`]: { link: `${PKI}/kubelet-client-2.pem` },
  [`${PKI}/kubelet-client-2.pem`]: cert + key,
});
const kubeconfig = (user) => ({
  '/etc/kubernetes/kubelet.conf': JSON.stringify({
    'current-context': 'c',
    contexts: [{ name: 'c', context: { cluster: 'k', user: 'node' } }],
    users: [{ name: 'node', user }],
  }),
});
const embedded = ({ cert, key }) => kubeconfig({ 'client-certificate-data': btoa(cert), 'client-key-data': btoa(key) });
const at = (days, ...files) => ({ files: Object.assign({}, ...files), host: inDays(days) });

t.test('judges the newer of the rotated file and the kubeconfig', (t) =>
  judgeCases(t, clientCertificate, [
    ['expired', at(2, rotated(day)), 'critical'],
    ['expired in the kubeconfig', at(2, embedded(day)), 'critical'],
    [
      'expired at a relative path',
      at(2, kubeconfig({ 'client-certificate': 'n.crt' }), { '/etc/kubernetes/n.crt': day.cert }),
      'critical',
    ],
    ['overdue for renewal', at(0.95, rotated(day)), 'warning'],
    ['valid', at(2, rotated(year)), 'pass'],
    ['an old one in the kubeconfig', at(2, rotated(year), embedded(day)), 'pass'],
    ['an old dated file', at(2, rotated(year), { [`${PKI}/kubelet-client-1.pem`]: day.cert }), 'pass'],
    ['a token', at(2, kubeconfig({ token: 's3cret' })), 'skipped'],
  ]),
);

t.test('only names and dates leave the Host', async (t) => {
  const { certificate, ...rest } = await stagedFacts(t, { files: { ...kubeletFiles, ...embedded(year) } }).get(inUse);
  t.same([Object.keys(rest), Object.keys(certificate)], [['path'], ['subject', 'issuer', 'notBefore', 'notAfter']]);
});
