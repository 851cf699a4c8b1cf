import { getHeapStatistics } from 'node:v8';

const TOLERATED_GROWTH = 1.4;

/**
 * Left to itself, V8 lets the garbage of many cycles pile up, and the process never gets small again.
 * The returned function, run between cycles, collects sooner. It needs Node's --expose-gc, which the image sets.
 */
export function garbageCollector(): () => void {
  let inUse = 0;
  return () => {
    if (getHeapStatistics().used_heap_size < inUse * TOLERATED_GROWTH) return;
    globalThis.gc?.();
    inUse = getHeapStatistics().used_heap_size;
  };
}
