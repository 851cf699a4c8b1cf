import { createSecureContext } from 'node:tls';
import { recalled } from '../../memoized.ts';

/**
 * TLS settings that trust the certificates in `ca` and no others, not even the public roots that Node would load.
 * Go, and so every other client, trusts an intermediate CA in ca.crt without its root.
 */
export const trusting = recalled(4, (ca: string | undefined) => ({
  secureContext: createSecureContext({ ca: ca ?? [], allowPartialTrustChain: true }),
}));
