import { defineCheck, skip } from '../check.ts';
import type { Facts } from '../facts.ts';
import type { Remedy } from '../finding.ts';
import { clock } from '../node/basics.ts';
import { distribution } from '../node/installation.ts';
import { sh } from '../shell.ts';
import { servingCertificate as inUse, type ServingCertificate } from './facts/certificates.ts';
import { lapseOf, SET_THE_CLOCK, validityEvidence } from './validity.ts';

// The kubelet names the authority that it makes for itself after the host and the time.
const OWN_ISSUER = /@\d+$/;

async function renewal(facts: Facts, { origin, path, certificate }: ServingCertificate): Promise<Remedy> {
  const { name, restartKubelet, servingCertificate: managed } = await facts.get(distribution);
  if (path === managed) return { text: `Restart ${name}, which renews it as it starts.`, commands: [restartKubelet] };
  if (origin === 'requested') return { text: "Approve this node's pending request, which kubectl get csr lists." };
  // MicroK8s, for one, has the cluster sign kubelet.crt, and callers would refuse one that the kubelet signed.
  if (origin === 'given' || !OWN_ISSUER.test(certificate?.issuer ?? ''))
    return { text: `Put a new certificate from the same issuer in ${path}, and restart the kubelet.` };
  const pair = [path, path.replace(/crt$/, 'key')];
  return {
    text:
      'Move the certificate and its key away and restart the kubelet, which signs a new one for a year. ' +
      'To have it renewed from then on, set serverTLSBootstrap and run an approver.',
    commands: [...pair.map((file) => sh`mv ${file} ${`${file}.old`}`), restartKubelet],
    undo: [...pair.map((file) => sh`mv ${`${file}.old`} ${file}`), restartKubelet],
  };
}

export const servingCertificate = defineCheck({
  id: 'kubelet.serving-certificate',
  title: "The kubelet's serving certificate is valid, and not about to expire",
  about:
    'By default the kubelet signs its own certificate for a year, and neither it nor kubeadm renews that. The check ' +
    'reads the certificate that is really served, or the file when the kubelet does not answer. It is never more ' +
    'than a warning, because the node cannot know who verifies the certificate.',
  quietOn: [
    'A self-signed certificate that is still valid',
    'A short-lived certificate with over a tenth of its life left',
    'An old `kubelet.crt` beside the rotated certificate',
  ],
  symptoms: [
    '10250/…x509: certificate has expired or is not yet valid',
    'x509: certificate has expired or is not yet valid',
  ],
  async run(facts) {
    const serving = await facts.get(inUse);
    const { origin, path, certificate, served } = serving;
    if (!certificate && serving.fileExists) throw new Error(`${path} holds no certificate`);
    if (!certificate) return skip(`the kubelet serves no certificate, and there is no ${path}`);
    const { now } = await facts.get(clock);
    const lapse = lapseOf(certificate, now);
    if (!lapse) return [];
    if (origin === 'requested' && !served && lapse.state === 'expired') {
      return skip('the kubelet is waiting for a new certificate: see kubelet.pending-certificate');
    }
    return [
      {
        subject: path,
        severity: 'warning',
        summary: `The kubelet's serving certificate ${lapse.text}`,
        impact: [
          "callers that verify it, such as metrics-server, fail with 'x509: certificate has expired or is not yet valid'",
        ],
        evidence: validityEvidence(served ? "served on the kubelet's port" : path, certificate, now),
        remedy: lapse.state === 'early' ? { text: SET_THE_CLOCK } : await renewal(facts, serving),
      },
    ];
  },
});
