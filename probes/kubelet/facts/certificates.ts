import { defineFact } from '../../facts.ts';
import type { Certificate, CertificateFile } from '../../host/certificates.ts';
import { clock } from '../../node/basics.ts';
import { kubeletSettings } from '../../node/kubelet/settings.ts';
import { selfProbe } from './endpoint.ts';

export interface ServingCertificate {
  /** `given`: the settings name a file. `requested`: the kubelet asks the cluster for it. */
  origin: 'given' | 'requested' | 'self-signed';
  path: string;
  fileExists: boolean;
  /** The one that is really served, else the one in the file. */
  certificate: Certificate | undefined;
  served: boolean;
}

export const servingCertificate = defineFact(async (host, facts): Promise<ServingCertificate> => {
  const { tlsCertFile, serverTlsBootstrap, certDir } = await facts.get(kubeletSettings);
  const own = serverTlsBootstrap.value
    ? ({ origin: 'requested', path: `${certDir}/kubelet-server-current.pem` } as const)
    : ({ origin: 'self-signed', path: `${certDir}/kubelet.crt` } as const);
  const place = tlsCertFile.value ? ({ origin: 'given', path: tlsCertFile.value } as const) : own;
  const served = (await facts.ifKnown(selfProbe))?.certificate;
  if (served) return { ...place, fileExists: true, certificate: served, served: true };
  const file = await host.certificateFile(place.path);
  return { ...place, fileExists: file !== undefined, certificate: file?.certificate, served: false };
});

/** With rotation the kubelet uses the file in its certificate folder, however old the one in its kubeconfig is. */
export const clientCertificate = defineFact(async (host, facts): Promise<CertificateFile | undefined> => {
  const { kubeconfig, certDir } = await facts.get(kubeletSettings);
  const files = await Promise.all([
    host.certificateFile(`${certDir}/kubelet-client-current.pem`),
    kubeconfig === undefined ? undefined : host.kubeconfigCertificate(kubeconfig),
  ]);
  const expiry = (file: CertificateFile): number => file.certificate?.notAfter ?? 0;
  return files.filter((file) => file !== undefined).sort((a, b) => expiry(b) - expiry(a))[0];
});

/** When the node last booted or joined the cluster, whichever is later. */
export const joinedAt = defineFact(async (host, facts) => {
  const { kubeconfig } = await facts.get(kubeletSettings);
  const written = kubeconfig === undefined ? undefined : (await host.status(kubeconfig))?.modifiedAt;
  return Math.max((await facts.get(clock)).bootedAt, written ?? 0);
});
