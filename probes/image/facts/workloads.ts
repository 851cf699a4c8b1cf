import { defineFact } from '../../facts.ts';
import type { ApiPod } from '../../host/api/objects.ts';
import type { Container, ListedSandbox } from '../../host/cri/objects.ts';
import { isWithin } from '../../node/age.ts';
import { clock } from '../../node/basics.ts';
import { knownPods, podName } from '../../node/pods/known.ts';
import { containers, listedSandboxes } from '../../node/runtime.ts';

// A failed Job's pod can stay for good, and is not tried again.
const FINISHED_COUNTS_SECONDS = 3600;

export type ContainerSpec = ApiPod['containers'][number];

/** A container that this node should run. At least one of `spec` and `latest` is known. */
export interface Workload {
  who: string;
  spec: ContainerSpec | undefined;
  /** The runtime's last attempt at it. */
  latest: Container | undefined;
  runtimeHandler: string | undefined;
  /** Its pod has failed or been stopped, so `latest` was the last attempt. */
  finished: boolean;
}

export interface Workloads {
  all: Workload[];
  /** Ready sandboxes with no container, of pods that the API server has not described. */
  bare: ListedSandbox[];
}

/** What the API server and the runtime know of each container, put together. */
export const workloads = defineFact(async (_, facts): Promise<Workloads> => {
  const [{ now }, sandboxes, created, { all, byApi }] = await Promise.all([
    facts.get(clock),
    facts.get(listedSandboxes),
    facts.get(containers),
    facts.get(knownPods),
  ]);
  const uidOf = new Map(sandboxes.map(({ id, uid }) => [id, uid]));
  const attempts = new Map<string | undefined, Map<string, Container>>();
  for (const container of created.toSorted((a, b) => a.createdAt - b.createdAt)) {
    const uid = uidOf.get(container.sandboxId);
    attempts.set(uid, (attempts.get(uid) ?? new Map<string, Container>()).set(container.name, container));
  }

  const described = all.flatMap(({ api: pod, sandbox }): Workload[] => {
    if (!pod || pod.deleting || pod.phase === 'Succeeded') return [];
    const uid = pod.staticUid ?? pod.uid;
    const runtimeHandler = sandbox ? sandbox.runtimeHandler : pod.runtimeClass;
    return pod.containers.map((spec) => ({
      who: `pod ${podName(pod)}, container ${spec.name}`,
      spec,
      latest: attempts.get(uid)?.get(spec.name),
      runtimeHandler,
      finished: pod.phase === 'Failed',
    }));
  });
  // A stopped sandbox that the API server does not list is a deleted pod's.
  const others = all.flatMap(({ api, sandbox }) => (!api && sandbox && (sandbox.ready || !byApi) ? sandbox : []));
  const undescribed = others.flatMap((sandbox) =>
    [...(attempts.get(sandbox.uid)?.values() ?? [])].map((latest) => ({
      who: `pod ${podName(sandbox)}, container ${latest.name}`,
      spec: undefined,
      latest,
      runtimeHandler: sandbox.runtimeHandler,
      finished: !sandbox.ready,
    })),
  );
  // A pod that was evicted or refused never tried its images.
  const counts = ({ finished, latest }: Workload): boolean =>
    !finished || (latest !== undefined && isWithin(FINISHED_COUNTS_SECONDS, now, latest.createdAt));
  return {
    all: [...described, ...undescribed].filter(counts).sort((a, b) => (a.who < b.who ? -1 : 1)),
    bare: others.filter(({ ready, uid }) => ready && !attempts.has(uid)),
  };
});
