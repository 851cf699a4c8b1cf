import { basename, dirname } from 'node:path/posix';
import { messageOf } from '../../errors.ts';
import { defineFact } from '../../facts.ts';
import type { CniConfig, CniConfigFile, CniPlugin } from '../../host/cni/config.ts';
import type { DirectoryEntry } from '../../host/files.ts';
import type { Host } from '../../host/host.ts';
import { distributions } from '../distributions.ts';
import { firstExisting } from '../installation.ts';
import { isStock, type Network, networkOfConfig } from './networks.ts';
import { type RuntimeSettings, runtimeSettings } from './runtime-settings.ts';

/** A config that gives pods a network, seen through Multus. */
export interface PodConfig {
  path: string;
  modifiedAt: number;
  /** The network's name, which also names its folder of leases. */
  name: string;
  network: Network;
  /** The plugin that makes pods' interfaces. */
  plugin: CniPlugin;
  /** In order, with those that Multus delegates to. */
  plugins: CniPlugin[];
  multus?: CniPlugin;
  /** A runtime's own default, meant for containers on a single machine. */
  stock: boolean;
}

export interface ConfigFile {
  path: string;
  modifiedAt: number;
  /** What the runtime itself loads. */
  config?: CniConfig;
  pods?: PodConfig;
  /** Why the runtime cannot load it. */
  fault?: string;
  /** Why this agent could not read it. */
  unreadable?: string;
  /** CRI-O and cri-dockerd pass over a config whose plugins are not all installed. */
  lacksPlugin?: boolean;
}

export interface Configs {
  settings: RuntimeSettings;
  /** Missing when the folder does not exist. */
  folderModifiedAt?: number;
  /** With no config in its folder: a usual folder that has one. */
  elsewhere?: string;
  /** The paths of everything in the folder. */
  taken: string[];
  /** Every file that the runtime takes for a config, in its order. */
  files: ConfigFile[];
  /** Those that it tries to use. The first gives pods their eth0. */
  selected: ConfigFile[];
}

async function withFolderPlugins(host: Host, path: string, list: CniConfig): Promise<CniConfigFile> {
  const folder = `${dirname(path)}/${list.name}`;
  const plugins = [...list.plugins];
  for (const { name } of (await host.directory(folder)) ?? []) {
    const part = name.endsWith('.conf') ? await host.cniConfig(`${folder}/${name}`) : undefined;
    if (part && 'plugins' in part) plugins.push(...part.plugins);
  }
  return plugins.length > 0 ? { ...list, plugins } : { fault: 'has no "plugins"' };
}

async function readFile(host: Host, path: string, isLink: boolean): Promise<ConfigFile[]> {
  try {
    const [status, read] = await Promise.all([host.status(path), host.cniConfig(path)]);
    if (!status || !read)
      return isLink ? [{ path, modifiedAt: 0, fault: 'is a link to a file that does not exist' }] : [];
    const loaded = 'plugins' in read && path.endsWith('.conflist') ? await withFolderPlugins(host, path, read) : read;
    return [{ path, modifiedAt: status.modifiedAt, ...('fault' in loaded ? loaded : { config: loaded }) }];
  } catch (error) {
    return [{ path, modifiedAt: 0, unreadable: messageOf(error) }];
  }
}

const multusOf = (config: CniConfig | undefined): CniPlugin | undefined => config?.plugins.find(({ multus }) => multus);

/** Multus holds its default network inline, names its file or its name, or else takes the first other config. */
async function delegateOf(host: Host, { multus }: CniPlugin, files: ConfigFile[]): Promise<CniConfig | undefined> {
  const others = files.filter(({ config }) => config && !multusOf(config));
  const { delegates = [], clusterNetwork } = multus ?? {};
  if (delegates[0] || clusterNetwork === undefined) return delegates[0] ?? others[0]?.config;
  const named = others.find(
    ({ path, config }) => basename(path) === basename(clusterNetwork) || config?.name === clusterNetwork,
  );
  if (named || !clusterNetwork.startsWith('/')) return named?.config;
  const elsewhere = await host.cniConfig(withoutHostMount(clusterNetwork)).catch(() => undefined);
  return elsewhere && 'plugins' in elsewhere ? elsewhere : undefined;
}

/** Multus's daemon writes paths as its own container sees them. */
export const withoutHostMount = (path: string): string => path.replace(/^\/host(root)?\//, '/');

async function podConfigOf(host: Host, file: ConfigFile, files: ConfigFile[]): Promise<PodConfig | undefined> {
  const { path, modifiedAt, config } = file;
  const multus = multusOf(config);
  const delegate = multus && (await delegateOf(host, multus, files));
  const real = delegate ?? config;
  const found = real && networkOfConfig(real);
  if (!config || !found) return undefined;
  const plugins = config.plugins.flatMap((plugin) =>
    plugin === multus ? [plugin, ...(delegate?.plugins ?? [])] : plugin,
  );
  return { path, modifiedAt, name: real.name, ...found, plugins, multus, stock: isStock(real.name, found.plugin) };
}

async function lacksPlugin(host: Host, config: CniConfig | undefined, folders: string[]): Promise<boolean> {
  // With no folder of plugins at all, this is a partial copy of a node.
  if (!(await firstExisting(host, folders))) return false;
  for (const { type } of config?.plugins ?? []) {
    const paths = folders.map((folder) => `${folder}/${type}`);
    if (!(await firstExisting(host, paths))) return true;
  }
  return false;
}

/** containerd takes the first files whatever they hold. The others take the first that they can use. */
function select(files: ConfigFile[], { runtime, maxConfigs = 1, defaultNetwork }: RuntimeSettings): ConfigFile[] {
  if (runtime === 'containerd') return maxConfigs > 0 ? files.slice(0, maxConfigs) : files;
  const usable = files.filter((file) => file.fault === undefined && !file.lacksPlugin);
  return usable.filter(({ config }) => !defaultNetwork || !config || config.name === defaultNetwork).slice(0, 1);
}

const configsAmong = (entries: DirectoryEntry[] = []): DirectoryEntry[] =>
  entries.filter(({ name, kind }) => kind !== 'directory' && /\.(conf|conflist|json)$/.test(name));

async function otherFolder(host: Host): Promise<string | undefined> {
  for (const folder of new Set(distributions.flatMap(({ cniConfigDirs }) => cniConfigDirs))) {
    if (configsAmong(await host.directory(folder).catch(() => [])).length > 0) return folder;
  }
  return undefined;
}

export const cniConfigs = defineFact(async (host, facts): Promise<Configs> => {
  const settings = await facts.get(runtimeSettings);
  const { configDir, runtime, pluginDirs } = settings;
  const listed = (await host.directory(configDir)) ?? [];
  const entries = configsAmong(listed);
  const read = await Promise.all(
    entries.map(({ name, kind }) => readFile(host, `${configDir}/${name}`, kind === 'symlink')),
  );
  const files = await Promise.all(
    read.flat().map(async (file, _, all) => ({
      ...file,
      pods: await podConfigOf(host, file, all),
      lacksPlugin: runtime !== 'containerd' && (await lacksPlugin(host, file.config, pluginDirs)),
    })),
  );
  const selected = select(files, settings);
  const unreadable = selected.find((file) => file.unreadable)?.unreadable;
  if (unreadable) throw new Error(unreadable);
  const elsewhere = entries.length === 0 ? await otherFolder(host) : undefined;
  const taken = listed.map(({ name }) => `${configDir}/${name}`);
  return { settings, taken, folderModifiedAt: (await host.status(configDir))?.modifiedAt, elsewhere, files, selected };
});
