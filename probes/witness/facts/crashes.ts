import { Absent } from '../../errors.ts';
import { defineFact, type Facts } from '../../facts.ts';
import type { ContainerRun } from '../../host/cri/log.ts';
import type { Host } from '../../host/host.ts';
import { isWithin } from '../../node/age.ts';
import { clock } from '../../node/basics.ts';
import { multusDaemon, networks } from '../../node/cni/networks.ts';
import { kubeletPresence } from '../../node/installation.ts';
import { knownPods, type Pod } from '../../node/pods/known.ts';
import { containers, runtime } from '../../node/runtime.ts';
import { grouped } from '../wording.ts';

/** The kubelet forgets a container's earlier crashes after a run of this length. */
const GOOD_RUN_MS = 600_000;
/** A run this young, after several that crashed, shows no recovery yet. */
const YOUNG_RUN_SECONDS = 30;

const agents = [
  { name: 'kube-proxy', pods: /^kube-proxy(-|$)/ },
  { name: 'the node-local DNS cache', pods: /^(node-local-dns|nodelocaldns)-/ },
  multusDaemon,
  ...networks.flatMap(({ agent }) => agent ?? []),
];

interface FailedRun {
  container: string;
  attempt: number;
  exitCode: number | undefined;
}

export interface Crash extends FailedRun {
  agent: string;
  pod: Pod;
  /** Missing when its log cannot be read. */
  lastWords: string[] | undefined;
}

function byApi({ api }: Pod): FailedRun[] {
  return (api?.containers ?? [])
    .filter(({ waitingReason }) => waitingReason === 'CrashLoopBackOff')
    .map(({ name, restarts, lastExitCode }) => ({ container: name, attempt: restarts, exitCode: lastExitCode }));
}

/** The runtime also sees a crash loop while the API server is out of reach, and in the moments when a new run is alive. */
async function byRuntime(host: Host, facts: Facts, { sandbox }: Pod): Promise<FailedRun[]> {
  const all = sandbox?.ready ? await facts.ifKnown(containers) : undefined;
  if (!all) return [];
  const [{ socket }, { now }] = await Promise.all([facts.get(runtime), facts.get(clock)]);
  const runs = all.filter(({ sandboxId }) => sandboxId === sandbox?.id).sort((a, b) => b.createdAt - a.createdAt);
  const failed = grouped(runs, ({ name }) => name).map(async ([container, [latest, before]]) => {
    const hasEnded = latest.state === 'exited';
    const run = hasEnded ? latest : isWithin(YOUNG_RUN_SECONDS, now, latest.createdAt) ? before : undefined;
    if (run?.state !== 'exited' || !run.attempt) return [];
    const { exitCode = 0, ranMs = 0 } = (await host.containerDetails(socket, run.id, run.state)) ?? {};
    return exitCode === 0 || ranMs > GOOD_RUN_MS ? [] : [{ container, attempt: run.attempt, exitCode }];
  });
  return (await Promise.all(failed)).flat();
}

/** The containers of the node's network agents that end again and again. */
export const agentCrashes = defineFact(async (host, facts): Promise<Crash[]> => {
  await facts.get(kubeletPresence);
  const known = await facts.get(knownPods);
  if (!known.byApi && !known.byRuntime) throw new Absent('neither the runtime nor the API server lists the pods');
  const crashes = known.all.map(async (pod): Promise<Crash[]> => {
    const agent = agents.find(({ pods }) => pods.test(pod.name))?.name;
    if (agent === undefined || pod.api?.deleting || !(pod.api ?? pod.network)?.hostNetwork) return [];
    const failed = grouped([...(await byRuntime(host, facts, pod)), ...byApi(pod)], ({ container }) => container);
    const told = failed.map(async ([container, [run]]): Promise<Crash> => {
      const uid = pod.api?.staticUid ?? pod.uid;
      const named: ContainerRun = { namespace: pod.namespace, pod: pod.name, uid, container, attempt: run.attempt };
      return { ...run, agent, pod, lastWords: await host.lastWords(named).catch(() => undefined) };
    });
    return Promise.all(told);
  });
  return (await Promise.all(crashes)).flat();
});
