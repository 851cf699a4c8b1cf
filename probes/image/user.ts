import { defineCheck, type Outcome } from '../check.ts';
import type { Evidence, Problem, Severity } from '../finding.ts';
import type { AccountLookup } from '../host/images/accounts.ts';
import { graces, isWithin } from '../node/age.ts';
import { clock } from '../node/basics.ts';
import { imageUses, suspects, type Uses } from './facts/uses.ts';
import { workloads } from './facts/workloads.ts';
import { isNumeric, splitUser, type Use, valueOf } from './use.ts';
import { judgeAll } from './verdicts.ts';

const MAX_ID = 2 ** 31 - 1;

const parts = {
  user: { file: '/etc/passwd', containerd: 'no users found', others: 'no matching entries in passwd file' },
  group: { file: '/etc/group', containerd: 'no groups found', others: 'no matching entries in group file' },
};
type Part = keyof typeof parts;

/** The words in which a runtime refuses a name. */
export function refusal(runtime: string, part: Part, name: string, { result }: AccountLookup): string {
  const { file, containerd, others } = parts[part];
  if (runtime !== 'containerd') return `unable to find ${part} ${name}: ${others}`;
  return result === 'no-file' ? `open …${file}: no such file or directory` : containerd;
}

interface Flaw {
  /** The kubelet passes on only what precedes the colon, so only `user` stops a pod's container. */
  part: Part;
  what: string;
  error(runtime: string): string;
  evidence: Evidence[];
}

function missing(use: Use, part: Part): Flaw | undefined {
  const lookup = valueOf(use[part]);
  if (!lookup || lookup.result === 'found') return undefined;
  const name = splitUser(use.image)[part];
  const { file } = parts[part];
  const state = {
    'no-file': `there is no ${file}`,
    blank: `${file} is empty`,
    'not-listed': `${file} has no entry for ${name}`,
  };
  return {
    part,
    what: `names the ${part} ${name}, which its ${file} lacks`,
    error: (runtime) => refusal(runtime, part, name, lookup),
    evidence: [{ source: lookup.origin ?? use.image.name, text: state[lookup.result] }],
  };
}

function invalid({ image }: Use, part: Part): Flaw | undefined {
  const name = splitUser(image)[part];
  const outOfRange = isNumeric(name) && (Number(name) < 0 || Number(name) > MAX_ID);
  if (!outOfRange && !(part === 'group' && image.config.user.split(':').length > 2)) return undefined;
  // Older containerd takes such a number for a name.
  const containerdSays = outOfRange ? `invalid USER value' or '${parts[part].containerd}` : 'invalid USER value';
  return {
    part,
    what: outOfRange
      ? `has the ${part} id ${name}, which is not between 0 and ${MAX_ID}`
      : 'has more than one colon in USER',
    error: (runtime) => (runtime === 'containerd' || !outOfRange ? containerdSays : 'uids and gids must be in range'),
    evidence: [],
  };
}

function consequence(use: Use, flaw: Flaw): [Severity, string] | undefined {
  const { role, who, runtime } = use;
  const direct = [...new Set([`'${flaw.error('docker')}'`, `'${flaw.error('containerd')}'`])].join(' or ');
  const fails = `'${flaw.error(runtime)}'`;
  if (role === 'archive') {
    const where =
      flaw.part === 'user'
        ? 'as a pod or under Docker'
        : "under Docker, ctr or as a sandbox image (a pod's kubelet ignores the group)";
    return ['critical', `${who} it cannot start ${where}: ${direct}`];
  }
  // Only containerd starts the sandbox as the image's user.
  if (role === 'sandbox')
    return runtime === 'containerd' ? ['critical', `${who} without runAsUser fails with ${fails}`] : undefined;
  if (role === 'suspect') {
    if (flaw.part === 'group') return undefined;
    const doubt = 'only the API server can tell whether it wants this image';
    return [use.untried ? 'info' : 'warning', `${who} has a sandbox and no container, as after ${fails}; ${doubt}`];
  }
  if (flaw.part === 'group')
    return ['info', `${who} is unharmed, as the kubelet ignores the group; Docker and ctr fail with ${direct}`];
  // The runtime looks the name up as it creates the container, so a pod that got further has set runAsUser.
  if (use.started || use.created) return undefined;
  // The runtime reads the image's own file even where a volume will cover it, but only a failure shows that for certain.
  const covered = use.mountPaths?.some((mount) => '/etc/passwd/'.startsWith(`${mount.replace(/\/$/, '')}/`));
  if (covered && use.pod?.waitingReason !== 'CreateContainerError') return undefined;
  return ['critical', `${who} cannot start: ${fails}`];
}

function judge(use: Use): Problem | undefined {
  const { image, pod, role } = use;
  // A passwd file that has lost its content on a node is a damaged layer.
  if (
    pod?.runAsUser !== undefined ||
    (valueOf(use.user)?.result === 'blank' && role !== 'archive' && role !== 'suspect')
  )
    return undefined;
  const flaw = invalid(use, 'user') ?? missing(use, 'user') ?? invalid(use, 'group') ?? missing(use, 'group');
  const [severity, impact] = (flaw && consequence(use, flaw)) ?? [];
  if (!flaw || !severity || !impact) return undefined;
  const known = (part: Part): string => {
    const name = splitUser(image)[part];
    return isNumeric(name) && !invalid(use, part) ? name : String(valueOf(use[part])?.id ?? 65534);
  };
  const uid = splitUser(image).user === '' ? '0' : known('user');
  const inPod =
    flaw.part === 'user' && role !== 'sandbox' ? ` Until then, set securityContext.runAsUser: ${uid} in the pod.` : '';
  const orAdd = flaw.evidence.length > 0 ? `, or add the ${flaw.part} to its ${parts[flaw.part].file}` : '';
  return {
    subject: image.name,
    severity,
    summary: `The ${role === 'sandbox' ? 'sandbox ' : ''}image ${image.name} ${flaw.what}`,
    impact: [impact],
    evidence: [{ source: image.name, text: `USER ${image.config.user}` }, ...flaw.evidence],
    remedy: {
      text: `Rebuild the image with numbers, such as 'USER ${uid}:${known('group')}' in its Dockerfile${orAdd}.${inPod}`,
    },
  };
}

export function judgeUsers(uses: Uses): Outcome {
  return judgeAll(
    uses,
    judge,
    // A container that was created has had its user looked up, whatever the store hides.
    ({ user, group, created }) => [user, group].filter((it) => !created || (it && 'error' in it && !it.unsupported)),
  );
}

export const user = defineCheck({
  id: 'image.user',
  title: "The user and group in each image's USER exist in that image",
  about:
    "Looks up the names in USER in the image's own /etc/passwd and /etc/group. A missing user stops a pod's container, unless the pod sets runAsUser. " +
    'The kubelet ignores the group, so a missing group is only info for a container, and critical for the sandbox image. ' +
    'Without the API server, a pod with a sandbox and no container makes each unused image with a missing user a warning.',
  quietOn: [
    'numeric ids with no entry',
    'images with no USER, even with no /etc/passwd',
    'a pod that sets runAsUser',
    'a cached image that no pod uses',
  ],
  symptoms: [
    'no users found',
    'no groups found',
    'mount callback failed … no users found',
    'unable to find user',
    'unable to find group',
    'unable to find user …: no matching entries in passwd file',
    'unable to find group …: no matching entries in group file',
    'linux spec user: unable to find',
    'no matching entries in passwd file',
    'no matching entries in group file',
    '/etc/passwd: no such file or directory',
    '/etc/group: no such file or directory',
    'invalid USER value',
    'uids and gids must be in range',
  ],
  async run(facts) {
    const { uses, failures } = await facts.get(imageUses);
    const { now } = await facts.get(clock);
    const waitedLong = (await facts.get(workloads)).bare.some(
      ({ createdAt }) => !isWithin(graces.imagePull, now, createdAt),
    );
    const unused = (await facts.get(suspects)).map((use) => ({ ...use, untried: !waitedLong }));
    return judgeUsers({ uses: [...uses, ...unused], failures });
  },
});
