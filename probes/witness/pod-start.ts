import { defineCheck, partly } from '../check.ts';
import { Absent, messageOf } from '../errors.ts';
import type { Facts } from '../facts.ts';
import type { Cause, Problem } from '../finding.ts';
import type { ApiPod } from '../host/api/objects.ts';
import { isRecent } from '../node/age.ts';
import { ownPods } from '../node/cluster.ts';
import { podName } from '../node/pods/known.ts';
import { sh } from '../shell.ts';
import { type SandboxRefusals, sandboxRefusals, shouldRun } from './facts/refusals.ts';
import { aboutError } from './known-errors.ts';
import { counted, grouped, sentences, someOf } from './wording.ts';

const SUMMARY_LENGTH = 160;
const imageChecks = ['image.user', 'image.non-root', 'image.entrypoint', 'image.architecture'];

/** The words that each layer puts in front of the cause. */
const wrappers =
  /^(\(combined from similar events\)|Failed to create pod sandbox|rpc error)[:] |^code = \w+ desc = |^failed to (setup network for sandbox|create pod network sandbox) \S+ /;

function unwrapped(message: string): string {
  const inner = message.replace(wrappers, '');
  return inner === message ? message : unwrapped(inner);
}

/** The error without what differs from pod to pod, so that one cause is one finding. */
function kindOf(message: string, { namespace, name, uid }: ApiPod): string {
  const own = new RegExp(`(?<![a-z0-9-])(${[name, uid, namespace].join('|')})(?![a-z0-9-])`, 'g');
  const text = unwrapped(message)
    .replace(own, '…')
    .replace(/\b(veth|cali|lxc|cni-|containerd-mount)[\da-f-]{6,}|\b\d+\.\d+\.\d+\.\d+(:\d+)?|\b\d{4,}\b/g, '…');
  return ending(text);
}

const ending = (text: string): string => (text.length > SUMMARY_LENGTH ? `…${text.slice(-SUMMARY_LENGTH)}` : text);
const describeCommand = ({ namespace, name }: ApiPod): string => sh`kubectl -n ${namespace} describe pod ${name}`;

function sandboxProblems({ waiting, refusals, lastSuccessAt }: SandboxRefusals): Problem[] {
  return grouped(refusals, ({ message, pod }) => kindOf(message, pod)).map(([kind, alike]): Problem => {
    const [{ pod, message }] = alike;
    const { hint, explainedBy } = aboutError(message);
    const others = waiting.filter((it) => !refusals.some((refusal) => refusal.pod === it));
    // The replicas of one workload may ask for something that does not exist. Several workloads, with no success since,
    // point at the node.
    const workloads = new Set(alike.map((it) => podName(it.pod).replace(/-[^-/]+$/, '')));
    const nodeWide = workloads.size > 1 && alike.every((it) => (it.pod.createdAt ?? it.at) > lastSuccessAt);
    return {
      subject: `sandbox: ${kind}`,
      severity: nodeWide ? 'critical' : 'warning',
      summary: `${alike.length > 1 ? 'Pods' : `The pod ${podName(pod)}`} cannot get a sandbox: ${ending(unwrapped(message))}`,
      impact: [
        `${someOf(alike.map((it) => podName(it.pod)))} cannot start`,
        ...(others.length > 0 ? [`also waiting for a sandbox: ${someOf(others.map(podName))}`] : []),
      ],
      evidence: [{ source: `the kubelet's event on ${podName(pod)}`, text: message }],
      remedy: {
        text: sentences(
          hint,
          `The error is the runtime's or a CNI plugin's own. The kubelet tries again by itself once its cause is gone. ` +
            `For the whole text: ${describeCommand(pod)}`,
        ),
      },
      explainedBy,
      probed: true,
    };
  });
}

/** Image checks name an image as the runtime does, which may have added the registry and the tag. */
function imageCauses(image: string): Cause[] {
  const names = [image, `docker.io/${image}`, `docker.io/library/${image}`].flatMap((it) => [it, `${it}:latest`]);
  return imageChecks.flatMap((check) => names.map((subject) => ({ check, subject })));
}

function containerProblems(pods: ApiPod[]): Problem[] {
  const refused = pods
    .filter(shouldRun)
    .flatMap((pod) =>
      pod.containers.flatMap(({ name, image, refusal }) => (refusal ? { pod, name, image, ...refusal } : [])),
    );
  return grouped(refused, ({ message, pod }) => kindOf(message, pod)).map(([kind, alike]): Problem => {
    const [{ pod, name, reason, message }] = alike;
    const { hint, explainedBy } = aboutError(message);
    const lacksObject = /^(secret|configmap) ".*" not found|^couldn't find key /.test(message);
    const ofSnapshots = /snapshot|layer|overlay/.test(message) ? [{ check: 'image.damaged-layer' }] : [];
    return {
      subject: `container: ${kind}`,
      severity: lacksObject ? 'info' : 'warning',
      summary: `${alike.length > 1 ? counted(alike.length, 'container') : `The container ${name} of ${podName(pod)}`} cannot be started: ${ending(message)}`,
      impact: [`${someOf(alike.map((it) => podName(it.pod)))} cannot start`],
      evidence: [{ source: `pod ${podName(pod)}, container ${name}`, text: `${reason}: ${message}` }],
      remedy: {
        text: sentences(
          lacksObject
            ? 'The pod names a Secret or ConfigMap that lacks what it needs. The node is not at fault.'
            : hint,
          `For the whole text: ${describeCommand(pod)}`,
        ),
      },
      explainedBy: [
        ...alike.flatMap(({ image }) => imageCauses(image)),
        ...ofSnapshots,
        ...explainedBy.filter(({ check }) => check.startsWith('dns.')),
      ],
      probed: true,
    };
  });
}

async function podsByApi(facts: Facts): Promise<ApiPod[]> {
  // An API server that does not answer is another check's finding.
  return facts.get(ownPods).catch((error: unknown) => {
    throw new Absent(messageOf(error));
  });
}

export const podStart = defineCheck({
  id: 'witness.pod-start',
  title: 'Every pod gets its sandbox and its containers',
  about:
    'Reports the error with which the runtime or a CNI plugin refuses a pod, whatever its cause, and points at the ' +
    "finding that explains it if there is one. A container's error is in the pod's status. A sandbox's is only in an " +
    'event, which is fetched for up to four of the pods that have none. Both need the API server.',
  quietOn: [
    'a pod that waits for a volume or an image',
    'a pod that got its sandbox at a later attempt',
    'an app that starts and then crashes',
    'a missing Secret or ConfigMap, which is info',
    'the first two minutes after a boot or an install, while the pod network starts',
  ],
  symptoms: [
    'FailedCreatePodSandBox',
    'Failed to create pod sandbox',
    'failed to setup network for sandbox',
    'CreateContainerError',
    'CreateContainerConfigError',
    'RunContainerError',
    'user group … is specified without user',
    'runAsGroup is specified without a runAsUser',
  ],
  async run(facts) {
    const containers = containerProblems(await podsByApi(facts));
    if (await isRecent(facts)) return containers;
    try {
      return [...sandboxProblems(await facts.get(sandboxRefusals)), ...containers];
    } catch (error) {
      if (error instanceof Absent) throw error;
      return partly(containers, [`cannot tell why a pod has no sandbox: ${messageOf(error)}`]);
    }
  },
});
