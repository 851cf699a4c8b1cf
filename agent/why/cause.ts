import type { Evidence, Problem, Remedy } from '../../probes/finding.ts';
import type { PathCause } from '../../probes/path/connection.ts';
import type { Pod } from './objects.ts';

/** Why a connection fails, be it on its path or in the cluster's objects. */
export interface Cause extends Problem, Partial<Pick<PathCause, 'kind' | 'pod' | 'direction' | 'destination'>> {
  check: string;
  /** Where the connection is lost. Missing when it touches no node. */
  node?: string;
  place?: string;
  /** The commands are for the person's kubectl, and not for root on the node. */
  byKubectl?: boolean;
  /** A pod that would serve if it were ready. */
  unready?: Pod;
}

/** A cause that lies in an object. */
export function objectCause(
  check: string,
  subject: string,
  summary: string,
  evidence: Evidence[],
  remedy: Remedy,
): Cause {
  return {
    check,
    subject,
    place: subject,
    severity: 'critical',
    summary,
    impact: [],
    evidence,
    remedy,
    byKubectl: true,
  };
}
