import { defineFact } from '../../facts.ts';
import type { FileStatus } from '../../host/files.ts';
import type { Host } from '../../host/host.ts';
import type { Format } from '../../host/images/format.ts';
import { configChoice } from '../../node/cni/config-in-use.ts';
import { cniConfigs, type ConfigFile } from '../../node/cni/configs.ts';
import { distributions } from '../../node/distributions.ts';
import { firstExisting } from '../../node/installation.ts';

export interface PluginFile {
  type: string;
  /** What calls for it: a config, or the runtime itself. */
  neededBy: string;
  /** The first file of that name in the runtime's folders. */
  found?: { path: string; mode: number; format: Format | undefined };
  /** Where it is installed instead. */
  elsewhere?: string;
}

const MULTUS_FOLDER = '/opt/cni/bin';

/** Where installers and the packages of Debian and Fedora put plugins. */
const usualFolders = [
  ...new Set([
    MULTUS_FOLDER,
    '/usr/lib/cni',
    '/usr/libexec/cni',
    ...distributions.flatMap(({ cniPluginDirs }) => cniPluginDirs),
  ]),
];

async function findIn(host: Host, folders: string[], type: string): Promise<(FileStatus & { at: string }) | undefined> {
  for (const folder of folders) {
    const status = await host.status(`${folder}/${type}`);
    if (status?.kind === 'file') return { ...status, at: `${folder}/${type}` };
  }
  return undefined;
}

function typesOf({ pods, config }: ConfigFile): string[] {
  return ((pods ?? config)?.plugins ?? []).flatMap(({ type, ipam, flannel }) => {
    if (flannel) return [type, flannel.delegate.type, ipam?.type ?? 'host-local'];
    // A plugin with an agent may name an IPAM that is no file, as the AWS and Azure ones do.
    const callsIpam = ['bridge', 'ptp', 'macvlan', 'ipvlan', 'calico'].includes(type);
    return callsIpam && ipam?.type ? [type, ipam.type] : [type];
  });
}

/** Every plugin that starting a pod would run. */
export const pluginFiles = defineFact(
  async (host, facts): Promise<{ plugins: PluginFile[]; folderExists: boolean }> => {
    const { settings, files, selected } = await facts.get(cniConfigs);
    const { intended, leftovers } = await facts.get(configChoice);
    // CRI-O falls back in silence, so the config that it passed over is the one that matters.
    const passedOver = files.find(({ pods }) => pods && !pods.stock);
    const fellBack = passedOver?.lacksPlugin && (intended.stock || selected.length === 0);
    const main = fellBack ? passedOver : files.find(({ path }) => path === intended.path);
    const configs = [...(main ? [main] : []), ...(leftovers.length > 0 ? [] : selected.slice(1))];

    const needed = new Map(configs.flatMap((file) => typesOf(file).map((type) => [type, file.path])));
    if (settings.runtime !== 'CRI-O' && !settings.internalLoopback) needed.set('loopback', settings.runtime);
    const plugins = [...needed].map(async ([type, neededBy]): Promise<PluginFile> => {
      const viaMultus = intended.multus && neededBy === intended.path && type !== intended.multus.type;
      const status = await findIn(host, [...settings.pluginDirs, ...(viaMultus ? [MULTUS_FOLDER] : [])], type);
      if (!status) return { type, neededBy, elsewhere: (await findIn(host, usualFolders, type))?.at };
      return {
        type,
        neededBy,
        found: { path: status.at, mode: status.mode, format: await host.cniPluginFormat(status.at) },
      };
    });
    return {
      plugins: await Promise.all(plugins),
      folderExists: (await firstExisting(host, settings.pluginDirs)) !== undefined,
    };
  },
);
