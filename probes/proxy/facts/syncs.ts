import { defineRememberedFact } from '../../facts.ts';
import type { ProxySync } from '../../host/kube-proxy.ts';
import { kubeProxyPorts } from '../../node/services/kube-proxy.ts';

export interface Sync extends ProxySync {
  /** The failures that the agent has seen added since the last sync that succeeded. */
  failuresSince: number;
}

export interface Syncs {
  startedAt?: number;
  syncs: Sync[];
}

/** kube-proxy's own account of its syncs. Missing when its metrics are not served on loopback. */
export const kubeProxySyncs = defineRememberedFact<Syncs | undefined>(async (host, facts, previous) => {
  const metrics = await host.kubeProxyMetrics((await facts.get(kubeProxyPorts)).metrics);
  if (!metrics) return undefined;
  const earlier = previous?.startedAt === metrics.startedAt ? previous?.syncs : [];
  const syncs = metrics.syncs.map((sync) => {
    const before = earlier?.find(({ family, syncedAt }) => family === sync.family && syncedAt === sync.syncedAt);
    return { ...sync, failuresSince: before ? before.failuresSince + sync.failures - before.failures : 0 };
  });
  return { ...metrics, syncs };
});
