import { readFileSync } from 'node:fs';
import { execa } from 'execa';

/** Writes a self-signed `NAME.crt` and `NAME.key` into a folder. */
export async function selfSigned(folder, name, altNames = 'IP:127.0.0.1') {
  const [certFile, keyFile] = [`${folder}/${name}.crt`, `${folder}/${name}.key`];
  await execa`openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=${name}
    -addext subjectAltName=${altNames} -keyout ${keyFile} -out ${certFile}`;
  return { certFile, keyFile, cert: readFileSync(certFile), key: readFileSync(keyFile) };
}
