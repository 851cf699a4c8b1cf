import { defineFact } from '../../facts.ts';
import type { Evidence } from '../../finding.ts';
import { hostProcesses } from '../basics.ts';
import { ownPods } from '../cluster.ts';
import { distribution, kubeletPresence } from '../installation.ts';
import { proxyModes } from './set.ts';

export const kubeProxyProcess = defineFact(async (_, facts) =>
  (await facts.get(hostProcesses)).find(({ program }) => program === 'kube-proxy'),
);

/** Its ports on loopback. `Absent` on a machine that is not a node, where nothing may be dialled. */
export const kubeProxyPorts = defineFact(async (_, facts) => {
  await facts.get(kubeletPresence);
  const flags = (await facts.get(kubeProxyProcess))?.flags ?? [];
  const port = (flag: string, fallback: number): number =>
    Number(/(?:^[^:]*|\]):(\d+)$/.exec(flags.findLast(([name]) => name === flag)?.[1] ?? '')?.[1] ?? fallback);
  return { metrics: port('metrics-bind-address', 10249), health: port('healthz-bind-address', 10256) };
});

/** The mode that a running kube-proxy says it is in. */
export const reportedMode = defineFact(async (host, facts) => {
  const mode = await host.kubeProxyMode((await facts.get(kubeProxyPorts)).metrics);
  return proxyModes.find((known) => known === mode);
});

export const kubeProxyLive = defineFact(async (host, facts) =>
  host.kubeProxyLive((await facts.get(kubeProxyPorts)).health),
);

/** The folders that the kubelet keeps for the logs of kube-proxy's pod, for as long as the pod is on this node. */
const podLogFolders = defineFact(async (host) =>
  ((await host.directory('/var/log/pods')) ?? [])
    .filter(({ name }) => name.startsWith('kube-system_kube-proxy-'))
    .map(({ name }) => `/var/log/pods/${name}`),
);

/** `namespace/name` of its pod on this node, running or not. */
export const kubeProxyPod = defineFact(async (_, facts): Promise<string | undefined> => {
  const pods = await facts.ifKnown(ownPods);
  if (!pods) return (await facts.get(podLogFolders))[0]?.replace(/.*\/([^_]+)_([^_]+)_.*/, '$1/$2');
  const pod = pods.find(({ name, hostNetwork, deleting }) => name.startsWith('kube-proxy') && hostNetwork && !deleting);
  return pod && `${pod.namespace}/${pod.name}`;
});

/** The last error in its log that keeps it from writing rules. */
export const kubeProxyError = defineFact(async (host, facts): Promise<Evidence | undefined> => {
  const latest = (await facts.get(podLogFolders)).map(async (folder) => {
    const restarts = ((await host.directory(`${folder}/kube-proxy`)) ?? []).flatMap(
      ({ name }) => /^(\d+)\.log$/.exec(name)?.[1] ?? [],
    );
    return restarts.length > 0 ? [`${folder}/kube-proxy/${Math.max(...restarts.map(Number))}.log`] : [];
  });
  for (const source of [...(await Promise.all(latest)).flat(), '/var/log/kube-proxy.log']) {
    const text = await host.kubeProxyError(source);
    if (text !== undefined) return { source, text };
  }
  return undefined;
});

/** k3s and MicroK8s run kube-proxy inside their own process. */
export const kubeProxyEmbedded = defineFact(async (_, facts) => {
  const { name, programs } = await facts.get(distribution);
  const running = await facts.get(hostProcesses);
  return ['k3s', 'microk8s'].includes(name) && running.some(({ program }) => programs.includes(program));
});

/** The shell lines that restart it, after which it writes all its rules anew. Empty when it is not running. */
export const kubeProxyRestart = defineFact(async (_, facts): Promise<string[]> => {
  const process = await facts.get(kubeProxyProcess);
  // The kubelet starts a container again when it is stopped.
  if (process)
    return [
      process.inPod ? "crictl ps -q --name '^kube-proxy$' | xargs -r crictl stop" : 'systemctl restart kube-proxy',
    ];
  return (await facts.get(kubeProxyEmbedded)) ? [(await facts.get(distribution)).restartKubelet] : [];
});
