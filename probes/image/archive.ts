import type { Check, Outcome } from '../check.ts';
import { messageOf } from '../errors.ts';
import { lookUpAccount } from '../host/images/accounts.ts';
import type { ArchivedImage } from '../host/images/archive.ts';
import { traceLaunch } from '../host/images/launch.ts';
import type { CheckResult } from '../inspect.ts';
import { cpuName } from '../node/cpus.ts';
import { architecture, judgeArchitectures } from './architecture.ts';
import { entrypoint, judgeEntrypoints } from './entrypoint.ts';
import type { Uses } from './facts/uses.ts';
import { examine } from './use.ts';
import { judgeUsers, user } from './user.ts';

/** Each image is judged as if on a node of the platform that it is listed for, with no pod to override anything. */
async function usesOf(images: ArchivedImage[]): Promise<Uses> {
  const found: Uses = { uses: [], failures: [] };
  for (const archived of images) {
    const name = `${archived.name} (${archived.platform})`;
    try {
      const { config, files } = archived.open();
      const cpu = cpuName(archived.platform.split('/')[1] ?? '');
      const use = await examine(
        { role: 'archive', who: `on ${archived.platform}`, runtime: 'containerd', cpu },
        { id: name, name, config },
        config.invocation,
        {
          account: async (file, account) => ({ value: await lookUpAccount(files, file, account), unsure: false }),
          launch: async (invocation) => ({ value: await traceLaunch(files, invocation), unsure: false }),
        },
      );
      found.uses.push(use);
    } catch (error) {
      found.failures.push(`${name}: ${messageOf(error)}`);
    }
  }
  return found;
}

const judges: [Check, (uses: Uses) => Outcome][] = [
  [user, judgeUsers],
  [architecture, judgeArchitectures],
  [entrypoint, judgeEntrypoints],
];

/** The results of the checks that need no pod and no node. */
export async function checkArchive(images: ArchivedImage[]): Promise<CheckResult[]> {
  const uses = await usesOf(images);
  return judges.map(([{ id }, judge]) => {
    const outcome = judge(uses);
    return { id, seconds: 0, problems: [], ...(Array.isArray(outcome) ? { problems: outcome } : outcome) };
  });
}
