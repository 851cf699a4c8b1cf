import { createSecureContext } from 'node:tls';
import { BadInput, messageOf } from '../../probes/errors.ts';
import { decodeText } from '../../probes/text.ts';
import { readInput } from '../input.ts';
import type { Options } from '../options.ts';

export interface KeyPair {
  cert: Buffer;
  key: Buffer;
}

export async function readToken(file: string): Promise<string> {
  const token = decodeText(await readInput(file, 1)).trim();
  if (!/^[!-~]+$/.test(token)) throw new BadInput(`the token file ${file} must hold one word of printable ASCII`);
  return token;
}

export async function readKeyPair({ tlsCertFile, tlsKeyFile }: Options): Promise<KeyPair | undefined> {
  if (tlsCertFile === undefined && tlsKeyFile === undefined) return undefined;
  if (tlsCertFile === undefined || tlsKeyFile === undefined) {
    throw new BadInput('--tls-cert-file and --tls-key-file must be given together');
  }
  const pair = { cert: await readInput(tlsCertFile, 1), key: await readInput(tlsKeyFile, 1) };
  try {
    if (pair.cert.length === 0 || pair.key.length === 0) throw new Error('one is empty');
    createSecureContext(pair);
  } catch (cause) {
    throw new BadInput(`${tlsCertFile} and ${tlsKeyFile} are not a certificate and its key: ${messageOf(cause)}`, {
      cause,
    });
  }
  return pair;
}
