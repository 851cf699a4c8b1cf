import { defineCheck, skip } from '../check.ts';
import { graces, isWithin } from '../node/age.ts';
import { clock } from '../node/basics.ts';
import { nodeName } from '../node/cluster.ts';
import { settingEvidence } from '../node/kubelet/reconfigure.ts';
import { kubeletSettings } from '../node/kubelet/settings.ts';
import { sh } from '../shell.ts';
import { joinedAt, servingCertificate } from './facts/certificates.ts';
import { selfProbe } from './facts/endpoint.ts';
import { lapseOf } from './validity.ts';

export const pendingCertificate = defineCheck({
  id: 'kubelet.pending-certificate',
  title: 'A kubelet that asks the cluster for its serving certificate has got one',
  about:
    'With `serverTLSBootstrap` the kubelet serves nothing until its certificate signing request is approved, and ' +
    'Kubernetes itself never approves one. The check is critical when a handshake on the node fails that way, and a ' +
    "warning when only the missing or expired file shows it. In a node's first five minutes it is info.",
  quietOn: ['`serverTLSBootstrap` off', 'An explicit `tlsCertFile`', 'A kubelet that serves a certificate'],
  symptoms: [
    '10250/…: remote error: tls: internal error',
    'remote error: tls: internal error',
    'no serving certificate available for the kubelet',
  ],
  async run(facts) {
    const { origin, path, certificate, served } = await facts.get(servingCertificate);
    const refused = (await facts.ifKnown(selfProbe))?.failure === 'tls: internal error';
    if (origin !== 'requested' && !refused) return skip('the kubelet does not ask the cluster for its certificate');
    const { now } = await facts.get(clock);
    const lapse = certificate && lapseOf(certificate, now);
    if (served || (!refused && certificate && lapse?.state !== 'expired')) return [];

    const starting = !certificate && isWithin(graces.certificateApproval, now, await facts.get(joinedAt));
    const severity = refused ? 'critical' : 'warning';
    const requests = 'kubectl get csr --field-selector spec.signerName=kubernetes.io/kubelet-serving';
    return [
      {
        subject: path,
        severity: starting ? 'info' : severity,
        summary: 'The kubelet has no valid serving certificate, because its signing request is not approved',
        impact: ["kubectl exec and logs, and metrics-server, fail with 'remote error: tls: internal error'"],
        evidence: [
          settingEvidence(await facts.get(kubeletSettings), 'serverTlsBootstrap'),
          { source: path, text: certificate ? (lapse?.text ?? 'is not served') : 'there is no certificate' },
          ...(refused ? [{ source: 'a handshake on this node', text: 'tls: internal error' }] : []),
        ],
        remedy: {
          text:
            `From a workstation, find the pending request: ${requests} | ` +
            sh`grep ${`system:node:${await facts.get(nodeName)}`}` +
            ". If its names and addresses are this node's, run kubectl certificate approve on it. " +
            'Every renewal needs the same, so run an approver.',
        },
        explainedBy: refused ? [] : [{ check: 'kubelet.port' }],
      },
    ];
  },
});
