import { get } from 'node:http';
import type { Family } from '../address.ts';
import { codeOf, messageOf } from '../errors.ts';
import { readAtMost } from './io/body.ts';
import type { Cycle } from './source.ts';

const TIMEOUT_SECONDS = 4;
// Where k3s embeds kube-proxy, the page also holds the API server's metrics.
const MAX_BODY_MIB = 32;
const LOG_TAIL_BYTES = 64 * 1024;

/** How kube-proxy's writing of rules fares. */
export interface ProxySync {
  /** Older releases keep one set of figures for both families. */
  family?: Family;
  /** The last sync that succeeded. */
  syncedAt?: number;
  /** The last change that asked for a sync. */
  queuedAt?: number;
  failures: number;
}

export interface ProxyMetrics {
  startedAt?: number;
  syncs: ProxySync[];
}

/** A method that takes a port dials loopback, gives `undefined` when nothing listens there, and rejects when no answer comes. */
export interface KubeProxySource {
  /** Of the programs that take over kube-proxy's health port, none serves this. */
  kubeProxyMode(metricsPort: number): Promise<string | undefined>;
  kubeProxyMetrics(metricsPort: number): Promise<ProxyMetrics | undefined>;
  /** False when a change has waited for more than twice the sync period. */
  kubeProxyLive(healthPort: number): Promise<boolean | undefined>;
  /** The last error in its log that keeps it from writing rules, and nothing else of the log. */
  kubeProxyError(logPath: string): Promise<string | undefined>;
}

interface Answer {
  status: number | undefined;
  body: string;
}

async function ask(cycle: AbortSignal, port: number, path: string): Promise<Answer | undefined> {
  const timeout = AbortSignal.timeout(TIMEOUT_SECONDS * 1000);
  try {
    return await new Promise<Answer>((resolve, reject) => {
      const options = { host: '127.0.0.1', port, path, agent: false, signal: AbortSignal.any([cycle, timeout]) };
      get(options, (response) => {
        const answer = (body: Buffer): Answer => ({ status: response.statusCode, body: body.toString('latin1') });
        resolve(readAtMost(response, MAX_BODY_MIB).then(answer));
      }).on('error', reject);
    });
  } catch (cause) {
    // A namespace whose loopback is down has no route to it.
    if (['ECONNREFUSED', 'ENETUNREACH'].includes(codeOf(cause) ?? '')) return undefined;
    const why = timeout.aborted ? `no answer in ${TIMEOUT_SECONDS} s` : messageOf(cause);
    throw new Error(`kube-proxy's 127.0.0.1:${port}${path}: ${why}`, { cause });
  }
}

const syncSample =
  /^kubeproxy_sync_proxy_rules_(last_timestamp|last_queued|iptables_restore_failures|nftables_sync_failures)\w*(\{.*\})? (\S+)$/gm;
const familyLabels: Record<string, Family> = { IPv4: 'ipv4', IPv6: 'ipv6' };

/** A timestamp that was never set reads 0. */
const milliseconds = (seconds: string | undefined): number | undefined =>
  Math.round(Number(seconds) * 1000) || undefined;

// The page is about 100 KB, of which these few lines are kept.
export function parseProxyMetrics(page: string): ProxyMetrics {
  const syncs = new Map<Family | undefined, ProxySync>();
  for (const [, name, labels = '', value] of page.matchAll(syncSample)) {
    const family = familyLabels[/ip_family="(\w+)"/.exec(labels)?.[1] ?? ''];
    const sync = syncs.get(family) ?? { family, failures: 0 };
    syncs.set(family, sync);
    if (name === 'last_timestamp') sync.syncedAt = milliseconds(value);
    else if (name === 'last_queued') sync.queuedAt = milliseconds(value);
    else sync.failures += Number(value);
  }
  return { startedAt: milliseconds(/^process_start_time_seconds (\S+)$/m.exec(page)?.[1]), syncs: [...syncs.values()] };
}

const fatalError =
  /^[EF]\d{4} .*(?:Failed to (?:execute iptables-restore|ensure chain|watch|list)|nftables sync failed|Error running ProxyServer|command failed).*(?:\n\t.*){0,3}/gim;

/** The runtime puts a time and a stream before each line, and klog indents the lines of a long value. */
function lastError(log: string): string | undefined {
  const lines = log.replace(/^\S+ std(?:out|err) [FP] |\r/gm, '');
  return lines.match(fatalError)?.at(-1)?.replace(/\s+/g, ' ').slice(0, 500);
}

export function kubeProxySource({ signal, disk }: Cycle): KubeProxySource {
  async function page(port: number, path: string): Promise<string | undefined> {
    const answer = await ask(signal, port, path);
    return answer?.status === 200 ? answer.body : undefined;
  }
  return {
    kubeProxyMode: async (port) => /^\w{1,20}$/.exec((await page(port, '/proxyMode'))?.trim() ?? '')?.[0],
    async kubeProxyMetrics(port) {
      const text = await page(port, '/metrics');
      return text === undefined ? undefined : parseProxyMetrics(text);
    },
    async kubeProxyLive(port) {
      // /healthz also fails while the node is being removed, but only in the releases that have /livez.
      const livez = await ask(signal, port, '/livez');
      const answer = livez?.status === 404 ? await ask(signal, port, '/healthz') : livez;
      return answer && answer.status !== 503;
    },
    kubeProxyError: async (path) => lastError((await disk.tail(path, LOG_TAIL_BYTES))?.toString() ?? ''),
  };
}
