import { defineCheck } from '../check.ts';
import type { Problem } from '../finding.ts';
import { sh } from '../shell.ts';
import { cachedImages } from './facts/images.ts';
import { imageUses } from './facts/uses.ts';
import { type Image, obstacleOf, splitUser, type Use, valueOf } from './use.ts';
import { refusal } from './user.ts';
import { judgeAll, natureOf, roleNames } from './verdicts.ts';

interface Damage {
  origin: string;
  layer: number;
  what: string;
  error: string;
}

function damageOf(use: Use): Damage | undefined {
  const lookup = valueOf(use.user);
  // A container that was created and that no pod describes may have been given runAsUser.
  if (lookup?.result === 'blank' && (use.pod || !use.created)) {
    const { origin = '', layer = 0 } = lookup;
    return {
      origin,
      layer,
      what: '/etc/passwd is empty',
      error: refusal(use.runtime, 'user', splitUser(use.image).user, lookup),
    };
  }
  const obstacle = obstacleOf(use);
  if (obstacle?.kind !== 'damaged') return undefined;
  const { role, path, format, origin = '', layer = 0 } = obstacle.step;
  // A format that is not known here may be one that a binfmt_misc handler runs.
  if (format.kind === 'garbage' && (use.started || use.emulator !== undefined)) return undefined;
  const error =
    role === 'loader' ? "input/output error' or 'accessing a corrupted shared library" : 'exec format error';
  return { origin, layer, what: `${roleNames[role]} ${path} ${natureOf(obstacle.step)}`, error };
}

function judge(use: Use, cached: Image[]): Problem | undefined {
  const damage = damageOf(use);
  if (!damage) return undefined;
  const { image, who, started } = use;
  const { origin, layer, what, error } = damage;
  // An unpacked layer is shared by the images that have it on top of the same layers, and stays while any of them does.
  const stack = ({ config }: Image): string => config.diffIds.slice(0, layer + 1).join();
  const sharing = new Set([
    image.name,
    ...cached.filter((other) => stack(other) === stack(image)).map(({ name }) => name),
  ]);
  return {
    subject: origin,
    severity: started ? 'warning' : 'critical',
    summary: `A layer of ${image.name} is damaged on this node: its ${what}`,
    impact: [started ? `${who} has started, and will not start again` : `${who} cannot start: '${error}'`],
    evidence: [{ source: origin, text: what }],
    remedy: {
      text:
        `Drain the node, remove every image that shares the layer (${sh`crictl rmi ${[...sharing]}`}), and uncordon it so that they are pulled afresh. ` +
        'If the file is then no better, the image was built so.',
    },
  };
}

export const damagedLayer = defineCheck({
  id: 'image.damaged-layer',
  title: 'The files that start each container are whole on this node',
  about:
    'A power cut soon after a pull can leave unpacked files empty, zeroed or cut off, and the runtime never checks them again. ' +
    'The error is that of a wrong CPU, on one node only. The entrypoint, its interpreters, its loader and, for a named user, /etc/passwd are looked at.',
  quietOn: [
    'empty files that no start needs',
    'whiteouts',
    'compressed layers that containerd has discarded',
    'a cached image that no pod uses',
  ],
  symptoms: ['exec format error', 'accessing a corrupted shared library'],
  async run(facts) {
    const uses = await facts.get(imageUses);
    const cached = uses.uses.some(damageOf) ? await facts.get(cachedImages) : [];
    return judgeAll(
      uses,
      (use) => judge(use, cached),
      ({ launch }) => [launch],
    );
  },
});
