import { defineCheck, skip } from '../check.ts';
import { clock } from '../node/basics.ts';
import { distribution } from '../node/installation.ts';
import { clientCertificate as inUse } from './facts/certificates.ts';
import { lapseOf, SET_THE_CLOCK, validityEvidence } from './validity.ts';

export const clientCertificate = defineCheck({
  id: 'kubelet.client-certificate',
  title: "The kubelet's client certificate is valid, and is being renewed",
  about:
    'The kubelet renews its client certificate with the old one, so one that has expired stays expired and the node ' +
    'drops out of the cluster. The check reads the rotated file and the one in the kubeconfig, and judges the newer.',
  quietOn: [
    'Old dated files beside `kubelet-client-current.pem`',
    'An old certificate in the kubeconfig while the rotated one is valid',
    'A kubelet that logs in with a token or a plugin',
  ],
  symptoms: [
    'part of the existing bootstrap client certificate…is expired',
    'Unable to authenticate the request…x509: certificate has expired',
    'Unable to register node…Unauthorized',
  ],
  async run(facts) {
    const file = await facts.get(inUse);
    if (!file) return skip('the kubelet has no client certificate');
    if (!file.certificate) throw new Error(`${file.path} holds no certificate`);
    const { now } = await facts.get(clock);
    const lapse = lapseOf(file.certificate, now);
    if (!lapse) return [];
    const { name } = await facts.get(distribution);
    const reissue =
      name === 'kubeadm'
        ? "Make a new kubelet.conf on a control plane node (kubeadm kubeconfig user --org system:nodes --client-name system:node:NAME), put it in place of this node's, and restart the kubelet."
        : `Have ${name} issue the node's certificates again.`;
    const remedies = {
      early: SET_THE_CLOCK,
      expiring: 'See that rotateCertificates is on, and that kubectl get csr lists no pending request of this node.',
      expired: `See first that this node's clock is right. ${reissue}`,
    };
    return [
      {
        subject: file.path,
        severity: lapse.state === 'expired' ? 'critical' : 'warning',
        summary: `The kubelet's client certificate ${lapse.text}`,
        impact: ["the API server answers the kubelet 'Unauthorized', and the node becomes NotReady"],
        evidence: validityEvidence(file.path, file.certificate, now),
        remedy: { text: remedies[lapse.state] },
      },
    ];
  },
});
