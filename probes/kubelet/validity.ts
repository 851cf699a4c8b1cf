import type { Evidence } from '../finding.ts';
import type { Certificate } from '../host/certificates.ts';

const DAY = 86_400_000;
const NOTICE_DAYS = 30;
// A certificate that was signed a moment ago by a machine whose clock is a little ahead.
const SKEW = 300_000;

const stamp = (time: number): string => new Date(time).toISOString().replace(/\.\d+/, '');

export interface Lapse {
  state: 'expired' | 'expiring' | 'early';
  /** Completes "The certificate …". */
  text: string;
}

/** The kubelet renews between 70% and 90% of a certificate's life, so with under a tenth left nothing is renewing it. */
export function lapseOf({ notBefore, notAfter }: Certificate, now: number): Lapse | undefined {
  if (now > notAfter) return { state: 'expired', text: `expired at ${stamp(notAfter)}` };
  if (now < notBefore - SKEW) return { state: 'early', text: `is not valid until ${stamp(notBefore)}` };
  const notice = Math.min((notAfter - notBefore) / 10, NOTICE_DAYS * DAY);
  return notAfter - now < notice ? { state: 'expiring', text: `expires at ${stamp(notAfter)}` } : undefined;
}

export function validityEvidence(source: string, certificate: Certificate, now: number): Evidence[] {
  const { subject, issuer, notBefore, notAfter } = certificate;
  return [
    { source, text: `${subject}, issued by ${issuer}, valid from ${stamp(notBefore)} to ${stamp(notAfter)}` },
    { source: "this node's clock", text: stamp(now) },
  ];
}

export const SET_THE_CLOCK = "This node's clock is behind, or the signer's was ahead. Compare them: timedatectl";
