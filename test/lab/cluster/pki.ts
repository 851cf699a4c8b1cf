// A cluster's certificate authority, and the certificates and kubeconfigs that it issues.
import { readFileSync, writeFileSync } from 'node:fs';
import { execa } from 'execa';
import { stringify } from 'yaml';
import { apiServerUrl } from './addresses.ts';

const NEW_CERTIFICATE = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365'.split(' ');

/** Makes `ca.crt` in a folder. */
export async function authority(folder) {
  const read = (file) => readFileSync(`${folder}/${file}`, 'utf8');
  const base64 = (file) => Buffer.from(read(file)).toString('base64');
  const certify = (name, subject, flags = []) =>
    execa(
      'openssl',
      [...NEW_CERTIFICATE, '-subj', subject, '-keyout', `${name}.key`, '-out', `${name}.crt`, ...flags],
      {
        cwd: folder,
      },
    );
  await certify('ca', '/CN=kubernetes');

  return {
    certificate: read('ca.crt'),
    /** Writes NAME.crt, NAME.key and the kubeconfig NAME.conf, and returns their contents. */
    async issue(name, subject, alternativeNames = []) {
      const extensions = ['basicConstraints=CA:FALSE'];
      if (alternativeNames.length > 0) extensions.push(`subjectAltName=${alternativeNames.join()}`);
      await certify(name, subject, ['-CA', 'ca.crt', '-CAkey', 'ca.key', ...extensions.flatMap((e) => ['-addext', e])]);
      const user = { 'client-certificate-data': base64(`${name}.crt`), 'client-key-data': base64(`${name}.key`) };
      const kubeconfig = stringify({
        apiVersion: 'v1',
        kind: 'Config',
        'current-context': 'lab',
        contexts: [{ name: 'lab', context: { cluster: 'lab', user: name } }],
        clusters: [{ name: 'lab', cluster: { server: apiServerUrl, 'certificate-authority-data': base64('ca.crt') } }],
        users: [{ name, user }],
      });
      writeFileSync(`${folder}/${name}.conf`, kubeconfig);
      return { certificate: read(`${name}.crt`), key: read(`${name}.key`), kubeconfig };
    },
  };
}
