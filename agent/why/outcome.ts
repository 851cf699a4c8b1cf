import type { Endpoint } from '../../probes/packet/packet.ts';
import type { Hop } from '../../probes/path/connection.ts';
import type { Cause } from './cause.ts';

export type Verdict = 'works' | 'fails' | 'mixed' | 'unknown';

/** One way that the connection can go, such as to one endpoint of a Service. */
export interface Way {
  verdict: 'works' | 'fails' | 'unknown';
  destination: Endpoint;
  /** The source address that it has there. */
  source?: string;
  hops: Hop[];
  cause?: Cause;
  /** For a client outside: the node at which it enters. */
  entry?: string;
}

/** What is known of a connection so far. Each stage of `why` takes one and gives a better one. */
export interface Outcome {
  verdict: Verdict;
  causes: Cause[];
  hops: Hop[];
  ways: Way[];
  unseen: string[];
  notes: string[];
  /** Nothing that was seen stops it or leaves a doubt. */
  clear: boolean;
}

/** That some way fails is worth more than that another is unknown. */
export function verdictOf(parts: { verdict: Verdict }[]): Verdict {
  const [first = 'unknown', ...others] = new Set(parts.map(({ verdict }) => verdict));
  if (others.length === 0) return first;
  return parts.some(({ verdict }) => verdict === 'fails' || verdict === 'mixed') ? 'mixed' : 'unknown';
}

export function distinctCauses(causes: Cause[]): Cause[] {
  const key = ({ check, subject, node }: Cause): string => JSON.stringify([check, subject, node]);
  return causes.filter((cause, index) => causes.findIndex((other) => key(other) === key(cause)) === index);
}

/** The outcome of a connection that may take any of these. The path shown is a failing one, if there is any. */
export function merged(parts: Outcome[]): Outcome {
  const worst = ['fails', 'mixed', 'unknown', 'works'].flatMap((it) => parts.filter(({ verdict }) => verdict === it));
  return {
    verdict: verdictOf(parts),
    causes: distinctCauses(parts.flatMap(({ causes }) => causes)),
    hops: worst[0]?.hops ?? [],
    ways: parts.flatMap(({ ways }) => ways),
    unseen: [...new Set(parts.flatMap(({ unseen }) => unseen))],
    notes: [...new Set(parts.flatMap(({ notes }) => notes))],
    clear: parts.length > 0 && parts.every(({ clear }) => clear),
  };
}
