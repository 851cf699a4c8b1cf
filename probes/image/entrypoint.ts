import { defineCheck, type Outcome } from '../check.ts';
import type { Problem } from '../finding.ts';
import type { Step } from '../host/images/launch.ts';
import { imageUses, type Uses } from './facts/uses.ts';
import { obstacleOf, type Use } from './use.ts';
import { judgeAll, launchEvidence, natureOf, roleNames, visible } from './verdicts.ts';

// runc itself looks for the entrypoint, and the runtime reports its failure with this code.
const START_ERROR = 128;

function errorAndFix({ role, name, path, format }: Step, script: string): [error: string, fix: string] {
  if (format.kind === 'not-executable')
    return ['permission denied', `Rebuild the image with 'COPY --chmod=755' for ${path}.`];
  if (format.kind === 'text')
    return [
      'exec format error',
      `Rebuild the image with a line such as '#!/bin/sh' at the very start of ${path}, with no byte order mark.`,
    ];
  if (format.kind !== 'missing') return ['exec format error', `Rebuild the image with a whole copy of ${path}.`];
  const error = 'no such file or directory';
  if (name.endsWith('\r')) return [error, `Save ${script} with Unix line endings, and rebuild the image.`];
  if (role === 'loader')
    return [
      error,
      'Link the program statically (CGO_ENABLED=0 for Go), or build FROM a base with the C library that it was linked against.',
    ];
  if (role !== 'entrypoint') return [error, `Install ${name} in the image, or change the #! line of ${script}.`];
  return [
    name.includes('/') ? error : 'executable file not found in $PATH',
    "Correct the pod's command, or the ENTRYPOINT or CMD of the Dockerfile.",
  ];
}

function judge(use: Use): Problem | undefined {
  const { image, role, who, started, unremarkable, untried, exitCode, emulator, runtime } = use;
  const obstacle = obstacleOf(use);
  // In an archive no node is to blame for a file that is not whole.
  if (!(obstacle?.kind === 'unrunnable' || (obstacle?.kind === 'damaged' && role === 'archive'))) return undefined;
  const { step, steps } = obstacle;
  // A hook or a device plugin can add files that the image lacks, and CRI-O has its own pause command.
  const gotFurther =
    step.role === 'entrypoint' && step.format.kind !== 'text' && (exitCode ?? START_ERROR) !== START_ERROR;
  if (untried && step.role === 'entrypoint' && step.format.kind === 'missing') return undefined;
  if (started || gotFurther || emulator !== undefined || (role === 'sandbox' ? runtime === 'cri-o' : unremarkable))
    return undefined;
  const [error, fix] = errorAndFix(step, steps.findLast(({ format }) => format.kind === 'script')?.path ?? step.path);
  return {
    subject: image.name,
    severity: 'critical',
    summary: `The image ${image.name} cannot start: its ${roleNames[step.role]} ${visible(step.path)} ${natureOf(step)}`,
    impact: [`${who} ${role === 'archive' ? 'it fails with' : 'cannot start:'} '${error}'`],
    evidence: launchEvidence(use, steps, step),
    remedy: { text: fix },
  };
}

export const judgeEntrypoints = (uses: Uses): Outcome => judgeAll(uses, judge, ({ launch }) => [launch]);

export const entrypoint = defineCheck({
  id: 'image.entrypoint',
  title: "Each container's program, with its interpreter and loader, is in the image and can be run",
  about:
    'Finds the faults that look like a wrong CPU and are not: a script with no #! line or with Windows line endings, ' +
    'an interpreter or dynamic loader that the image lacks, and a program that is missing or not executable.',
  quietOn: [
    'a program that comes from a volume',
    'a program that a device plugin may add, until a start has failed',
    'a container that is running',
    'a cached image that no pod uses',
  ],
  symptoms: [
    'exec format error',
    'executable file not found in $PATH',
    'exec /…: no such file or directory',
    'exec user process caused … no such file or directory',
    'exec: "…": stat …: no such file or directory',
    'exec: "…": permission denied',
  ],
  run: async (facts) => judgeEntrypoints(await facts.get(imageUses)),
});
