import { familyOf } from '../address.ts';
import { defineCheck, skip } from '../check.ts';
import type { Facts } from '../facts.ts';
import type { Evidence, Problem, Remedy } from '../finding.ts';
import { graces, isRecent, isWithin } from '../node/age.ts';
import { clock } from '../node/basics.ts';
import { kubeletRuns } from '../node/cni/agents.ts';
import { kubeletPresence } from '../node/installation.ts';
import { apiServerAddresses, clusterDnsAddresses } from '../node/services/core.ts';
import {
  kubeProxyEmbedded,
  kubeProxyError,
  kubeProxyLive,
  kubeProxyPod,
  kubeProxyRestart,
} from '../node/services/kube-proxy.ts';
import { serviceProxy } from '../node/services/proxy.ts';
import { serviceRules } from '../node/services/rules.ts';
import { sh } from '../shell.ts';
import { missingModules, moduleNamedIn } from './facts/extensions.ts';
import { kubeProxySyncs, type Sync } from './facts/syncs.ts';

interface Trouble {
  state: 'failing' | 'stalled' | 'waiting' | 'stopped';
  evidence: Evidence;
}

const summaries: Record<Trouble['state'], string> = {
  failing: 'kube-proxy runs, but every attempt to write its rules fails',
  stalled: 'kube-proxy has stopped applying changes to Services',
  waiting: 'kube-proxy runs, but has not written any rules since it started',
  stopped: 'kube-proxy is not running',
};

const time = (at: number | undefined): string => (at === undefined ? 'never' : new Date(at).toISOString());

function troubleOf(sync: Sync, unhealthy: boolean, now: number): Trouble[] {
  const { family, syncedAt, queuedAt = 0, failures, failuresSince } = sync;
  const text = `last sync: ${time(syncedAt)}; last change: ${time(sync.queuedAt)}; failed syncs: ${failures}`;
  const evidence = { source: `kube-proxy's metrics${family ? ` for ${family}` : ''}`, text };
  // One failed partial sync is routine: a full one follows.
  if (syncedAt === undefined ? failures > 0 : failuresSince > 1) return [{ state: 'failing', evidence }];
  const stalled = queuedAt > (syncedAt ?? 0) && (unhealthy || !isWithin(graces.proxySync, now, queuedAt));
  return stalled ? [{ state: failures > 0 ? 'failing' : 'stalled', evidence }] : [];
}

async function troubleWhileRunning(facts: Facts, hasRules: boolean): Promise<Trouble | undefined> {
  const unhealthy = (await facts.get(kubeProxyLive)) === false;
  // An embedded kube-proxy's metrics come with megabytes of others.
  if (hasRules && !unhealthy && (await facts.get(kubeProxyEmbedded))) return undefined;
  const [metrics, { now }] = await Promise.all([facts.get(kubeProxySyncs), facts.get(clock)]);
  if (!metrics) {
    if (unhealthy) return { state: 'stalled', evidence: { source: "kube-proxy's /livez", text: '503' } };
    return hasRules ? undefined : { state: 'waiting', evidence: { source: 'firewall', text: 'no Service rules' } };
  }
  const services = [...(await facts.get(apiServerAddresses)), ...(await facts.get(clusterDnsAddresses))];
  const used = services.length > 0 ? services.map(({ address }) => familyOf(address)) : ['ipv4'];
  const syncs = metrics.syncs.filter(({ family }) => family === undefined || used.includes(family));
  // Older releases count both families' failures as one, and only the log tells whose they are.
  const mixed = hasRules && !used.includes('ipv6') && syncs.some(({ family, failures }) => !family && failures > 0);
  const harmless = mixed && /ip6tables|"IPv6"/.test((await facts.ifKnown(kubeProxyError))?.text ?? '');
  const [trouble] = syncs.flatMap((sync) =>
    troubleOf(harmless ? { ...sync, failures: 0, failuresSince: 0 } : sync, unhealthy, now),
  );
  if (trouble || metrics.syncs.some(({ syncedAt }) => syncedAt !== undefined)) return trouble;
  // After a restart the old rules serve on, and a large cluster's first sync takes a while.
  if (hasRules && isWithin(graces.proxySync, now, metrics.startedAt ?? now)) return undefined;
  const text = `started: ${time(metrics.startedAt)}; last sync: never`;
  return { state: 'waiting', evidence: { source: "kube-proxy's metrics", text } };
}

async function troubleWhileStopped(facts: Facts): Promise<Trouble | undefined> {
  // Without a kubelet in sight, processes may be hidden from the agent.
  const pod = (await facts.get(kubeletRuns)) ? await facts.get(kubeProxyPod) : undefined;
  if (pod === undefined) return undefined;
  return { state: 'stopped', evidence: { source: `pod ${pod}`, text: 'on this node, but with no process' } };
}

function moduleRemedy(module: string, lacking: boolean): Remedy {
  const otherwise =
    'boot a kernel that has it (some distributions ship it in an extra modules package), or run kube-proxy in nftables mode';
  if (lacking) return { text: `This kernel has no ${module}: ${otherwise}.` };
  return {
    text: `Load ${module}; kube-proxy tries again by itself. If that does not help, ${otherwise}.`,
    commands: [sh`modprobe ${module}`],
    persist: [sh`echo ${module} > ${`/etc/modules-load.d/${module}.conf`}`],
  };
}

async function problemOf(
  facts: Facts,
  { state, evidence }: Trouble,
  hasRules: boolean,
  xtables: boolean,
): Promise<Problem> {
  const logged = await facts.ifKnown(kubeProxyError);
  const missing = state === 'failing' && xtables ? await facts.ifKnown(missingModules) : undefined;
  // Where the log gives a reason, a module that merely is not there is not it.
  const named = logged && state !== 'stalled' ? moduleNamedIn(logged.text) : undefined;
  const module = logged ? named : missing?.names[0];
  const lacking = module !== undefined && missing?.names.includes(module) === true;
  const remedies: Record<Trouble['state'], Remedy> = {
    failing: {
      text: "kube-proxy's log gives the reason. A sync is all or nothing, so one bad rule costs every Service.",
    },
    stalled: { text: 'Restart kube-proxy on this node.', commands: await facts.get(kubeProxyRestart) },
    waiting: {
      text: "It needs the API server before it writes anything: check its log, and its kubeconfig's `server`.",
    },
    stopped: {
      text: "Find why kube-proxy's pod does not stay up, with `kubectl describe pod` and `kubectl logs --previous`.",
    },
  };
  return {
    subject: 'kube-proxy',
    severity: hasRules ? 'warning' : 'critical',
    summary: module ? `kube-proxy cannot write its rules without the kernel module ${module}` : summaries[state],
    impact: [
      hasRules
        ? 'Services stay as they last were on this node: new ones fail, and old ones go to pods that may be gone'
        : 'no Service can be reached from this node or its pods, the API server and DNS among them',
    ],
    evidence: [
      evidence,
      ...(logged ? [logged] : []),
      ...(lacking ? [{ source: missing.folder, text: `${module} is neither built in nor installed` }] : []),
    ],
    remedy: module ? moduleRemedy(module, lacking) : remedies[state],
    explainedBy: state === 'waiting' ? [{ check: 'kubelet.api-server' }] : [],
    probed: true,
  };
}

export const sync = defineCheck({
  id: 'proxy.sync',
  title: 'kube-proxy runs and its rules get written',
  about:
    'kube-proxy writes its rules in one transaction, so a single extension that the kernel lacks leaves the node with ' +
    'none, while the pod stays Running and its health check answers 200. This check reads its health and sync ' +
    'metrics on loopback, and after a failure the last error in its log and the modules of the running kernel. ' +
    'It is critical with no Service rules, and a warning while older rules still serve.',
  quietOn: [
    'Cilium, Calico eBPF, OVN or kube-router in place of kube-proxy',
    'an old last sync with no change queued',
    'failures that a later sync made good',
    'IPv6 errors in an IPv4 cluster',
    'the first two minutes after boot',
  ],
  symptoms: [
    'Failed to execute iptables-restore',
    'Extension … revision … not supported, missing kernel module?',
    "Couldn't load match",
    'unknown option "--xor-mark"',
    'RULE_APPEND failed (No such file or directory)',
    'nftables sync failed',
    'Sync failed … retryingTime',
  ],
  async run(facts) {
    await facts.get(kubeletPresence);
    const proxy = await facts.get(serviceProxy);
    const running = proxy.kind === 'kube-proxy' && proxy.running;
    const hasRules = ((await facts.get(serviceRules)).live?.ports.length ?? 0) > 0;
    const trouble = running ? await troubleWhileRunning(facts, hasRules) : await troubleWhileStopped(facts);
    if (!trouble && proxy.kind === 'replacement') return skip(`${proxy.name} serves Services in place of kube-proxy`);
    if (!trouble) return running ? [] : skip('no running kube-proxy is seen');
    if (trouble.state !== 'failing' && (await isRecent(facts))) return skip('the node has only just started');
    const served = hasRules || proxy.kind === 'replacement';
    return [await problemOf(facts, trouble, served, proxy.kind === 'kube-proxy' && proxy.mode !== 'nftables')];
  },
});
