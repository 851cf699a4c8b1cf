import { recordedOr } from '../../errors.ts';
import { defineFact, type Fact } from '../../facts.ts';
import type { Evidence } from '../../finding.ts';
import { identity, links } from '../../node/basics.ts';

export interface MissingModule extends Evidence {
  advice: string;
}

const missing = (name: string): Fact<MissingModule | undefined> =>
  defineFact(async (host, facts) => {
    if ((await facts.get(links)).some(({ kind }) => kind === name)) return undefined;
    const { kernel } = await facts.get(identity);
    if ((await recordedOr(host.hasKernelModule(kernel, name), undefined)) !== false) return undefined;
    return {
      source: `/lib/modules/${kernel}`,
      text: `the ${name} module is neither loaded, built in nor installed`,
      advice:
        `Install the ${name} module for this kernel (on Ubuntu it is in linux-modules-extra), or reboot if the kernel ` +
        'was upgraded. Otherwise choose a backend that needs no such tunnel.',
    };
  });

/** For each kind of tunnel, the evidence that the running kernel cannot make one. Ask only where its link is missing. */
export const missingTunnelModule = new Map(['vxlan', 'ipip', 'wireguard'].map((name) => [name, missing(name)]));
