import type { Facts } from '../facts.ts';
import type { Evidence } from '../finding.ts';
import { packetModel } from '../node/packet-model.ts';
import { routeTo } from '../packet/route/query.ts';
import { describe } from '../packet/trace/branch.ts';
import { trace, traceReply } from '../packet/trace/trace.ts';

/** What on this node stops a probe of its own, or the answer: `clear` for nothing, `unknown` where it cannot be traced. */
export async function wayOut(
  facts: Facts,
  to: { dst: string; protocol: string; dport: number },
): Promise<Evidence | 'clear' | 'unknown'> {
  try {
    const model = await facts.get(packetModel);
    const { src, text } = await routeTo(model, to);
    if (src === undefined) return { source: 'route', text };
    const request = await trace(model, { ...to, src });
    const { verdict, shown } = request.verdict === 'accept' ? await traceReply(model, request.shown) : request;
    if (verdict === 'accept') return 'clear';
    return verdict === 'unknown' ? 'unknown' : describe(shown.decidedBy);
  } catch {
    // The probe's result stands without the trace, and the firewall checks say why that failed.
    return 'unknown';
  }
}

export function wayOutEvidence(way: Evidence | 'clear' | 'unknown'): Evidence {
  if (typeof way !== 'string') return way;
  const text = way === 'clear' ? 'no rule or route stops the probe or its answer' : 'the probe could not be traced';
  return { source: 'this node', text };
}
