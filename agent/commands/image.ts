import { readArchive } from '../../probes/host/images/archive.ts';
import { checkArchive } from '../../probes/registry.ts';
import { assemble } from '../assemble.ts';
import { Ledger } from '../ledger.ts';
import type { Options } from '../options.ts';
import { printReport } from '../render/print-report.ts';

export async function image(archive: string, options: Options): Promise<number> {
  const { images, passedOver } = await readArchive(archive);
  const checked = `checked ${[...new Set(images.map(({ platform }) => platform))].join(', ')}`;
  const notice =
    passedOver.length > 0 ? `${checked}; listed, but absent or not for Linux: ${passedOver.join(', ')}` : checked;
  const observation = { node: archive, now: Date.now(), notice, results: await checkArchive(images) };
  return printReport(assemble(observation, new Ledger(options.silences)).report, options);
}
