import { defineCheck } from '../check.ts';
import type { Problem } from '../finding.ts';
import { ownPods } from '../node/cluster.ts';
import { imageUses } from './facts/uses.ts';
import { isNumeric, splitUser, type Use, valueOf } from './use.ts';
import { judgeAll } from './verdicts.ts';

const ANY_UID = 65534;

/** The kubelet's own test, in its order. */
function breach({ image, pod, user: lookup }: Use): { what: string; error: string; fix: string } | undefined {
  const { user } = splitUser(image);
  const uid = valueOf(lookup)?.id || ANY_UID;
  const fix = `Set securityContext.runAsUser: ${uid} in the pod, or rebuild the image with 'USER ${uid}' in its Dockerfile.`;
  if (pod?.runAsUser === 0) {
    const error = "container's runAsUser breaks non-root policy";
    return {
      what: 'is given runAsUser: 0',
      error,
      fix: 'Set securityContext.runAsUser to another uid than 0 in the pod.',
    };
  }
  if (pod?.runAsUser !== undefined) return undefined;
  if (user !== '' && !isNumeric(user)) {
    const error = `container has runAsNonRoot and image has non-numeric user (${user}), cannot verify user is non-root`;
    return { what: `gives its user as the name ${user}`, error, fix };
  }
  const error = 'container has runAsNonRoot and image will run as root';
  return Number(user) === 0 ? { what: 'runs as root', error, fix } : undefined;
}

function judge(use: Use): Problem | undefined {
  const { image, pod, who, started } = use;
  const found = pod?.runAsNonRoot && !started ? breach(use) : undefined;
  if (!found) return undefined;
  return {
    subject: image.name,
    severity: 'critical',
    summary: `The image ${image.name} ${found.what}, which the pod's runAsNonRoot forbids`,
    impact: [`${who} cannot start: '${found.error}'`],
    evidence: [
      { source: image.name, text: image.config.user ? `USER ${image.config.user}` : 'no USER' },
      { source: who, text: `runAsNonRoot: true, runAsUser: ${pod?.runAsUser ?? 'not set'}` },
    ],
    remedy: { text: found.fix },
  };
}

export const nonRoot = defineCheck({
  id: 'image.non-root',
  title: 'Each container with runAsNonRoot has a user that the kubelet can tell is not root',
  about:
    "With runAsNonRoot the kubelet refuses uid 0, and also any name in USER, because it does not read the image's files. " +
    "The container's securityContext overrides the pod's. Only the API server knows these fields.",
  quietOn: ['a named user without runAsNonRoot', 'runAsUser set on the pod or the container', 'USER 1000:staff'],
  symptoms: [
    'image has non-numeric user',
    'container has runAsNonRoot and image has non-numeric user (…), cannot verify user is non-root',
    'will run as root',
    'container has runAsNonRoot and image will run as root',
    "container's runAsUser breaks non-root policy",
  ],
  async run(facts) {
    const uses = await facts.get(imageUses);
    await facts.get(ownPods);
    return judgeAll(uses, judge, () => []);
  },
});
