import { X509Certificate } from 'node:crypto';
import { dirname, resolve } from 'node:path/posix';
import * as z from 'zod';
import { parseYamlFile, readYamlText } from './kubelet-files.ts';
import type { Cycle } from './source.ts';

export interface Certificate {
  subject: string;
  issuer: string;
  notBefore: number;
  notAfter: number;
}

/** `certificate` is missing when the file is there and holds none. */
export interface CertificateFile {
  path: string;
  certificate?: Certificate;
}

/** Each method gives `undefined` for a file that does not exist. No key leaves the Host. */
export interface CertificateSource {
  /** The first certificate of a PEM file. */
  certificateFile(path: string): Promise<CertificateFile | undefined>;
  /** The client certificate that a kubeconfig holds or names. A user with a token or a plugin has none. */
  kubeconfigCertificate(path: string): Promise<CertificateFile | undefined>;
}

export function describeCertificate({ subject, issuer, validFrom, validTo }: X509Certificate): Certificate {
  // Node gives `undefined` for an empty name, whatever its types say.
  const oneLine = (name = ''): string => name.replaceAll('\n', ', ');
  return {
    subject: oneLine(subject),
    issuer: oneLine(issuer),
    notBefore: Date.parse(validFrom),
    notAfter: Date.parse(validTo),
  };
}

function parsePem(path: string, pem: Buffer): CertificateFile {
  try {
    return { path, certificate: describeCertificate(new X509Certificate(pem)) };
  } catch {
    return { path };
  }
}

const text = z.string().nullish();
const kubeconfig = z.object({
  'current-context': text,
  contexts: z.array(z.object({ name: z.string(), context: z.object({ user: text }) })).nullish(),
  users: z
    .array(
      z.object({
        name: z.string(),
        user: z.object({ 'client-certificate': text, 'client-certificate-data': text }).nullish(),
      }),
    )
    .nullish(),
});

export function certificateSource({ disk }: Cycle): CertificateSource {
  async function certificateFile(path: string): Promise<CertificateFile | undefined> {
    const pem = await disk.read(path);
    return pem && parsePem(path, pem);
  }
  return {
    certificateFile,
    async kubeconfigCertificate(path) {
      const config = parseYamlFile(path, (await readYamlText(disk, path)) ?? '', kubeconfig);
      const current = config.contexts?.find(({ name }) => name === config['current-context'])?.context.user;
      const user = config.users?.find(({ name }) => name === current)?.user;
      const { 'client-certificate': file, 'client-certificate-data': embedded } = user ?? {};
      if (embedded) return parsePem(path, Buffer.from(embedded, 'base64'));
      return file ? certificateFile(resolve(dirname(path), file)) : undefined;
    },
  };
}
