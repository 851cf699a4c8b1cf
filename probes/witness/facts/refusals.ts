import { defineFact } from '../../facts.ts';
import type { ApiPod } from '../../host/api/objects.ts';
import { isWithin } from '../../node/age.ts';
import { clock } from '../../node/basics.ts';
import { ownPods } from '../../node/cluster.ts';
import { knownPods, type Pod } from '../../node/pods/known.ts';

const PODS_ASKED_ABOUT = 4;
/** A healthy node has made a pod's sandbox by then. */
const SANDBOX_SECONDS = 2;
/** The kubelet sends one event in five minutes about a pod that has had many. */
const EVENT_COUNTS_SECONDS = 900;

export interface SandboxRefusal {
  pod: ApiPod;
  message: string;
  at: number;
}

export interface SandboxRefusals {
  /** Every pod that should have a sandbox and has none. */
  waiting: ApiPod[];
  /** For those of them that were asked about. */
  refusals: SandboxRefusal[];
  /** When the pod network last took a new pod. */
  lastSuccessAt: number;
}

export const shouldRun = ({ deleting, phase }: ApiPod): boolean => !deleting && ['Pending', 'Running'].includes(phase);

/** The reason is only in an event: the runtime keeps nothing of a sandbox that it could not create. */
export const sandboxRefusals = defineFact(async (host, facts): Promise<SandboxRefusals> => {
  await facts.get(ownPods);
  const [{ now }, { all, byRuntime }] = await Promise.all([facts.get(clock), facts.get(knownPods)]);
  const hasSandbox = ({ api, sandbox }: Pod): boolean =>
    byRuntime ? sandbox?.ready === true : api?.containers.some(({ running, refusal }) => running || refusal) === true;
  const waiting = all
    .flatMap((pod) => (pod.api && shouldRun(pod.api) && !hasSandbox(pod) ? pod.api : []))
    .filter(({ startedAt, createdAt = 0 }) => !isWithin(SANDBOX_SECONDS, now, startedAt ?? createdAt))
    .sort((a, b) => (a.createdAt ?? 0) - (b.createdAt ?? 0));
  // The oldest keep a finding steady, and the newest get past old pods that wait for a volume.
  const asked = new Set([...waiting.slice(0, PODS_ASKED_ABOUT / 2), ...waiting.slice(-PODS_ASKED_ABOUT / 2)]);
  const refusals = [...asked].map(async (pod): Promise<SandboxRefusal[]> => {
    const latest = (await host.apiSandboxFailures(pod.namespace, pod.name))
      .filter(({ uid, at }) => uid === (pod.staticUid ?? pod.uid) && isWithin(EVENT_COUNTS_SECONDS, now, at))
      .sort((a, b) => a.at - b.at)
      .at(-1);
    return latest ? [{ pod, message: latest.message, at: latest.at }] : [];
  });
  const networked = all.filter((pod) => hasSandbox(pod) && !(pod.api ?? pod.network)?.hostNetwork);
  return {
    waiting,
    refusals: (await Promise.all(refusals)).flat(),
    lastSuccessAt: Math.max(0, ...networked.map(({ sandbox, api }) => (sandbox ?? api)?.createdAt ?? 0)),
  };
});
