import type { Failure } from '../flows/flow.ts';
import { blockagesOf, type TracedFlows } from '../flows/traced.ts';

/** The traced flows that a sysctl stops, by its path, for the paths that match. */
export function failuresBy(traced: TracedFlows | undefined, pattern: RegExp): Map<string, Failure[]> {
  const found = new Map<string, Failure[]>();
  for (const { cause, failures } of traced ? blockagesOf(traced, 'sysctl') : []) {
    const { sysctl = '' } = cause;
    if (pattern.test(sysctl)) found.set(sysctl, [...(found.get(sysctl) ?? []), ...failures]);
  }
  return found;
}
