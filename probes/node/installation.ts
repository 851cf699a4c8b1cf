import { Absent } from '../errors.ts';
import { defineFact } from '../facts.ts';
import type { Host } from '../host/host.ts';
import type { Process } from '../host/processes.ts';
import { hostProcesses } from './basics.ts';
import { defaultDistribution, type Distribution, distributions } from './distributions.ts';

export const NOT_A_NODE = 'this machine is not a Kubernetes node: no kubelet process or config was found';

export async function firstExisting(host: Host, paths: string[]): Promise<string | undefined> {
  for (const path of paths) if (await host.status(path)) return path;
  return undefined;
}

/** The distribution that is running, else the one that is installed, else kubeadm. */
export const distribution = defineFact(async (host, facts): Promise<Distribution> => {
  const running = await facts.get(hostProcesses);
  const byProcess = distributions.find(({ programs }) => running.some(({ program }) => programs.includes(program)));
  if (byProcess) return byProcess;
  // The files of a distribution that was removed must not outweigh a kubelet that is running without it.
  const kubeletRuns = running.some(({ program }) => program === 'kubelet');
  for (const candidate of distributions.filter(({ programs }) => !kubeletRuns || programs.length === 0)) {
    if (await firstExisting(host, candidate.markers)) return candidate;
  }
  return defaultDistribution;
});

const embedsKubelet = ['k3s', 'k3s-server', 'k3s-agent', 'kubelite'];

/** Rejects with `Absent` on a machine that is not a node. Whatever dials anything asks for this first. */
export const kubeletPresence = defineFact(async (host, facts): Promise<{ process: Process | undefined }> => {
  const running = await facts.get(hostProcesses);
  const process =
    running.find(({ program }) => program === 'kubelet') ??
    running.find(({ program }) => embedsKubelet.includes(program));
  if (process) return { process };
  const { markers, kubeletConfigs, kubeconfigs } = await facts.get(distribution);
  if (await firstExisting(host, [...markers, ...kubeletConfigs, ...kubeconfigs])) return { process };
  throw new Absent(NOT_A_NODE);
});
