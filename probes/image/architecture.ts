import { defineCheck, type Outcome } from '../check.ts';
import type { Evidence, Problem, Severity } from '../finding.ts';
import { cpuName, cpuOf, isKnownCpu, runs } from '../node/cpus.ts';
import { imageUses, type Uses } from './facts/uses.ts';
import { type Workload, workloads } from './facts/workloads.ts';
import { obstacleOf, type Use, valueOf } from './use.ts';
import { judgeAll, launchEvidence, natureOf, roleNames } from './verdicts.ts';

const rebuild = (cpu: string): string =>
  `Build the image for linux/${cpu} (docker buildx build --platform linux/${cpu})`;
const orPin = (cpu: string): string =>
  `, or keep the pod on nodes that can run it with 'nodeSelector: {kubernetes.io/arch: ${cpu}}'.`;

function problem(
  use: Use,
  [severity, impact]: [Severity, string],
  what: string,
  evidence: Evidence[],
  fix: string,
): Problem {
  const { image, role, cpu } = use;
  const { os, architecture } = image.config.platform ?? {};
  return {
    subject: image.name,
    severity,
    summary: `The ${role === 'sandbox' ? 'sandbox ' : ''}image ${image.name} ${what}${role === 'archive' ? '' : `; this node is ${cpu}`}`,
    impact: [impact],
    evidence: [
      ...(os && architecture ? [{ source: image.name, text: `its configuration says ${os}/${architecture}` }] : []),
      ...evidence,
    ],
    remedy: { text: fix },
  };
}

/** `seen`: the program's own header was read, where otherwise only the image's label is known. */
function consequence(
  { who, role, runtime, emulator, started, unremarkable, exitCode }: Use,
  seen: boolean,
): [Severity, string] {
  const error = "'exec format error'";
  if (role === 'archive') return ['critical', `${who} it fails with ${error}`];
  if (emulator !== undefined)
    return [
      'info',
      `${who} runs through the binfmt_misc handler ${emulator}; on a node without it, it fails with ${error}`,
    ];
  // A container can register a handler that the node's own /proc does not show.
  if (started || (unremarkable && (role === 'container' || !seen)))
    return ['info', `${who} runs here, as under emulation; elsewhere it may fail with ${error}`];
  if (role === 'sandbox' && runtime === 'cri-o')
    return ['warning', `a pod that shares its process namespace fails with ${error}`];
  if (seen || exitCode !== undefined) return ['critical', `${who} cannot start: ${error}`];
  return ['warning', `${who} is likely to fail with ${error}`];
}

function judge(use: Use): Problem | undefined {
  const { image, cpu, role, who, launch } = use;
  const labelled = cpuName(image.config.platform?.architecture ?? cpu);
  const pin = (target: string): string => (role === 'container' && isKnownCpu(target) ? orPin(target) : '.');
  const obstacle = obstacleOf(use);
  if (obstacle?.kind === 'foreign') {
    const { step, steps } = obstacle;
    const built = step.format.kind === 'elf' ? cpuOf(step.format) : '';
    const what = `cannot run natively: its ${roleNames[step.role]} ${step.path} ${natureOf(step)}`;
    // An image whose program differs from its label is no better on the program's CPU.
    const fix =
      built === labelled
        ? rebuild(cpu) + pin(built)
        : `Rebuild the image with ${step.path} compiled for linux/${cpu}: declare 'ARG TARGETARCH' in the Dockerfile's build stage and pass it to the compiler or download.`;
    return problem(use, consequence(use, true), what, launchEvidence(use, steps, step), fix);
  }
  if (obstacle || !isKnownCpu(labelled) || !isKnownCpu(cpu) || runs(cpu, labelled)) return undefined;

  const native = valueOf(launch)?.find(({ format }) => format.kind === 'elf');
  if (!native)
    return problem(use, consequence(use, false), `is built for ${labelled}`, [], rebuild(cpu) + pin(labelled));
  const impact = `${who}${role === 'archive' ? ' it' : ''} can start, but tools that go by the label take the image for ${labelled}`;
  const evidence = launchEvidence(use, valueOf(launch) ?? [], native);
  const fix = `${rebuild(cpu)}, with no fixed --platform on the last FROM of its Dockerfile.`;
  return problem(
    use,
    [role === 'archive' ? 'warning' : 'info', impact],
    `is labelled ${labelled}, though its program runs on ${cpu}`,
    evidence,
    fix,
  );
}

export const judgeArchitectures = (uses: Uses, others: Problem[] = []): Outcome =>
  judgeAll(uses, judge, ({ launch }) => [launch], others);

function unpullable({ who, spec }: Workload): Problem[] {
  if (spec?.noPlatform === undefined) return [];
  return [
    {
      subject: spec.image,
      severity: 'critical',
      summary: `The image ${spec.image} has no build for this node's platform`,
      impact: [`${who} cannot pull it: '${spec.noPlatform}'`],
      evidence: [{ source: who, text: `${spec.waitingReason ?? 'waiting'}: ${spec.noPlatform}` }],
      remedy: {
        text: "Add this node's platform to the image (docker buildx build --platform), or keep the pod on other nodes with a nodeSelector on kubernetes.io/arch.",
      },
    },
  ];
}

export const architecture = defineCheck({
  id: 'image.architecture',
  title: "Each container's program is built for this node's CPU",
  about:
    "Follows the container's command through PATH, symlinks, shebangs and the dynamic loader, and compares each ELF header with the CPU. " +
    "No runtime does that, and an image's label can be wrong, so the label decides only where the files cannot be read. A program that runs through binfmt_misc is info.",
  quietOn: [
    '386 programs on amd64, and arm programs on arm64',
    'a foreign entrypoint that the pod replaces with its own command',
    'a program that comes from a volume',
    'a cached image that no pod uses',
  ],
  symptoms: [
    'exec format error',
    'exec user process caused … exec format error',
    'no match for platform in manifest',
    'no image found in image index for architecture',
    'no image found in manifest list for architecture',
    'no matching manifest for',
  ],
  async run(facts) {
    return judgeArchitectures(await facts.get(imageUses), (await facts.get(workloads)).all.flatMap(unpullable));
  },
});
